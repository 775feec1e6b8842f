#include "snug/train/files/metrics_log.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <span>
#include <utility>

#include "snug/train/files/input_file.h"

namespace snug {
namespace {

namespace fs = std::filesystem;
using Row = nlohmann::ordered_json;

constexpr std::array<const char*, 10> kColumns{"step",  "loss",          "lr",       "loss_scale", "skipped",
                                               "epoch", "held_out_loss", "accuracy", "mean_iou",   "map"};

}  // namespace

MetricsLog::MetricsLog(fs::path path, bool csv, const Written& written)
    : path_(std::move(path)), csv_(csv), columns_(kColumns.size()) {
  if (fs::exists(path_)) {
    const InputFile file = InputFile::open(path_);
    bytes_ = starts_with(path_, written) ? written.bytes : file.size();
    checksum_ = file.checksum(bytes_);
    std::byte last{'\n'};
    if (bytes_ > 0) file.read(bytes_ - 1, {&last, 1});
    if (last != std::byte{'\n'}) waiting_ = "\n";
    // Rows must not be wider than the header that the file already has.
    std::string header;
    if (bytes_ > 0 && std::getline(std::ifstream(path_), header) && header.starts_with("step,loss,"))
      columns_ = std::min<size_t>(columns_, 1 + std::ranges::count(header, ','));
  }
  if (bytes_ == 0 && csv_) waiting_ = fmt::format("{}\n", fmt::join(kColumns, ","));
}

bool MetricsLog::starts_with(const fs::path& path, const Written& written) {
  if (written.bytes == 0 || !fs::is_regular_file(path)) return false;
  const InputFile file = InputFile::open(path);
  return file.size() >= written.bytes && (!written.checksum || written.checksum == file.checksum(written.bytes));
}

void MetricsLog::add(int64_t step, const Step& result) {
  add_row({{"step", step},
           {"loss", result.loss()},
           {"lr", result.learning_rate()},
           {"loss_scale", result.loss_scale()},
           {"skipped", int{result.skipped()}}});
}

void MetricsLog::add(const EpochScore& score) {
  const Metrics& metrics = score.metrics;
  Row row{{"step", score.step},
          {"epoch", score.epoch},
          {"held_out_loss", metrics.loss},
          {"accuracy", metrics.accuracy},
          {"mean_iou", metrics.mean_iou}};
  if (metrics.map) row["map"] = *metrics.map;
  add_row(row);
}

void MetricsLog::sync() { flush().sync(); }

void MetricsLog::add_row(const Row& row) {
  std::vector<std::string> cells;
  for (const char* column : std::span(kColumns).first(columns_)) {
    if (csv_ && cells.emplace_back(row.value(column, Row()).dump()) == "null") cells.back().clear();
  }
  waiting_ += (csv_ ? fmt::format("{}", fmt::join(cells, ",")) : row.dump()) + '\n';
  flush();
}

const OutputFile& MetricsLog::flush() {
  const OutputFile& file = file_ ? *file_ : file_.emplace(path_, 0, path_.string());
  if (!std::exchange(at_end_, false)) file.truncate(bytes_);
  file.write(std::as_bytes(std::span(waiting_)));
  at_end_ = true;
  bytes_ += std::ssize(waiting_);
  checksum_ = crc32_z(checksum_, reinterpret_cast<const Bytef*>(waiting_.data()), waiting_.size());
  waiting_.clear();
  return file;
}

}  // namespace snug
