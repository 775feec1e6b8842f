#pragma once

#include <nlohmann/json_fwd.hpp>

#include "snug/runtime/output_file.h"
#include "snug/train/files/history.h"

namespace snug {

/// A file with a row for each step and score. It is not touched before the first row, or `sync`.
class MetricsLog {
 public:
  /// If the file still starts with what was `written`, it goes on from there: the rows after that are of steps that a
  /// resumed run takes again. Any other contents all stay.
  MetricsLog(std::filesystem::path path, bool csv, const Written& written);

  static bool starts_with(const std::filesystem::path& path, const Written& written);

  /// A row that cannot be written throws, and is tried again with the next.
  void add(int64_t step, const Step& result);
  void add(const EpochScore& score);
  /// Returns once every row is on the disk.
  void sync();
  Bytes bytes() const { return bytes_; }
  uint32_t checksum() const { return checksum_; }

 private:
  void add_row(const nlohmann::ordered_json& row);
  const OutputFile& flush();

  std::filesystem::path path_;
  bool csv_;
  size_t columns_;
  std::optional<OutputFile> file_;
  std::string waiting_;
  Bytes bytes_ = 0;  // of whole rows
  uint32_t checksum_ = 0;
  bool at_end_ = false;  // whether the file ends there
};

}  // namespace snug
