#pragma once

#include <deque>
#include <optional>

#include "snug/runtime/output_file.h"
#include "snug/train/data/dataset.h"
#include "snug/train/files/input_file.h"

// What is checked of the files to be written, before any long work. An empty path is no file.
namespace snug {

using Paths = std::vector<std::filesystem::path>;

/// The sole right to write some files, which ends with the process at the latest.
class OutputClaim {
 public:
  /// Throws InputError if one cannot be written, two are the same, or another run has claimed one.
  explicit OutputClaim(const Paths& outputs);

 private:
  class Lock {
   public:
    explicit Lock(const std::filesystem::path& output);
    ~Lock();

   private:
    std::filesystem::path path_;
    std::optional<OutputFile> file_;
  };

  std::deque<Lock> locks_;
};

/// Throws InputError if an output is one of the inputs, or of the data's files, by any name or link.
void spare_inputs(const Paths& outputs, const Paths& inputs, const Data& data = {});

/// Throws InputError unless each disk has room for all the bytes that are to be written beside these files.
void check_room(const std::vector<std::pair<std::filesystem::path, Bytes>>& needs);

/// Where a run writes while an earlier file must stay: the path itself for 0, then "NAME.unfinished.EXT",
/// "NAME.unfinished-2.EXT" and so on.
std::filesystem::path aside_from(const std::filesystem::path& path, int64_t number);
/// The first such number at which there is nothing to lose.
int64_t first_free_aside(const std::filesystem::path& path);

/// A failure leaves an earlier file whole.
void write_copy(const std::filesystem::path& path, const InputFile& source);

}  // namespace snug
