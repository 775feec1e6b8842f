#pragma once

#include "snug/runtime/output_file.h"
#include "snug/train/loop/run.h"

namespace snug {

/// A new file of TensorBoard's events in a folder, with each step's and each score's numbers.
class EventLog {
 public:
  /// It tells TensorBoard to drop what the folder's earlier files hold beyond `resumed_steps`.
  EventLog(const std::filesystem::path& folder, int64_t resumed_steps);

  /// TensorBoard shows a folder as one run. So the first run has `folder` itself, and the next "run-2" inside it.
  static std::filesystem::path folder_of_run(const std::filesystem::path& folder, int64_t run);
  static int64_t runs_in(const std::filesystem::path& folder);

  void add(int64_t step, const Step& result) const;
  void add(const EpochScore& score) const;

 private:
  void add_scalars(int64_t step, const std::map<std::string, double>& scalars) const;
  void add_event(int64_t step, const std::string& contents) const;

  OutputFile file_;
};

}  // namespace snug
