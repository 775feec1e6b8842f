#pragma once

#include "snug/cli/arguments.h"

namespace snug::cli {

/// A new folder under "snug-runs" for a run that has no other place to save in. It is removed again if it stays empty.
class RunFolder {
 public:
  static bool is_needed(const Arguments& arguments);

  /// Rank 0 makes it, and tells the others.
  explicit RunFolder(const Arguments& arguments);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder();

  std::filesystem::path weights() const { return path_ / "weights.safetensors"; }
  std::filesystem::path model() const { return path_ / "model"; }
  std::filesystem::path state() const { return path_ / "run.state"; }

 private:
  std::filesystem::path path_;
  std::filesystem::path made_;  // on rank 0
};

}  // namespace snug::cli
