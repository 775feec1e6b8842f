#pragma once

#include <fstream>

#include "snug/train/loop/run.h"

namespace snug {

/// A file with a row for each step and score, or nothing if the path is empty.
class MetricsLog {
 public:
  /// Keeps the first `kept_bytes` of an earlier file: the rows up to the step from which a run resumes.
  MetricsLog(std::filesystem::path path, Bytes kept_bytes);

  void add(int64_t step, const Step& result);
  void add(const EpochScore& score);
  Bytes size() const { return size_; }

 private:
  using Row = std::map<std::string_view, double>;
  void add_row(const Row& row);
  void add_line(const std::string& line);

  std::filesystem::path path_;
  std::ofstream file_;
  Bytes size_ = 0;
};

}  // namespace snug
