#pragma once

#include "snug/cli/job.h"

namespace snug::cli {

/// What --save-weights names. For a decoder or for adapters that is a folder as Hugging Face's libraries read it,
/// unless the name ends in ".safetensors". The run keeps one file in it up to date, and the rest is added at its end.
class WeightsOutput {
 public:
  /// Makes the folder. Throws InputError if saving there would spoil a model.
  explicit WeightsOutput(const Arguments& arguments);
  WeightsOutput(const WeightsOutput&) = delete;
  WeightsOutput& operator=(const WeightsOutput&) = delete;
  /// Removes the folders that it made and that stayed empty.
  ~WeightsOutput();

  /// The file that the run writes.
  const std::filesystem::path& file() const { return file_; }
  /// Throws InputError unless the disk has room for what `finish` adds.
  void check_room(const Trainer& trainer) const;
  /// Once the run has put that file in its place. Every rank calls it. Returns what the user is to load.
  std::filesystem::path finish(const Job& job, const Trainer& trainer, bool cancelled) const;

 private:
  void make_folder(const std::filesystem::path& folder);

  const Arguments& arguments_;
  std::filesystem::path file_;
  std::filesystem::path merged_;
  bool is_folder_ = false;
  std::vector<std::filesystem::path> made_;
};

}  // namespace snug::cli
