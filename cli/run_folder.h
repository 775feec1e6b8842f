#pragma once

#include "snug/cli/arguments.h"

namespace snug::cli {

/// A new folder under "snug-runs" for a run that names no file to save in. It is removed again if it stays empty.
class RunFolder {
 public:
  static bool is_needed(const Arguments& arguments);

  /// Rank 0 makes it, and every rank gets it as --save-weights and --state.
  explicit RunFolder(Arguments& arguments);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder();

 private:
  std::filesystem::path made_;
};

}  // namespace snug::cli
