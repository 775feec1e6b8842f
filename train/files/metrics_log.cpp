#include "snug/train/files/metrics_log.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "snug/runtime/fail.h"

namespace snug {
namespace {

constexpr std::array<std::string_view, 9> kColumns{"step",  "loss",          "lr",       "loss_scale", "skipped",
                                                   "epoch", "held_out_loss", "accuracy", "mean_iou"};

}  // namespace

MetricsLog::MetricsLog(std::filesystem::path path, Bytes kept_bytes) : path_(std::move(path)) {
  if (path_.empty()) return;
  file_.open(path_, std::ios::app);
  if (!file_) reject("cannot write '{}': {}", path_.string(), std::strerror(errno));
  size_ = std::min(kept_bytes, static_cast<Bytes>(std::filesystem::file_size(path_)));
  std::filesystem::resize_file(path_, size_);
  if (size_ == 0 && path_.extension() == ".csv") add_line(fmt::format("{}", fmt::join(kColumns, ",")));
}

void MetricsLog::add(int64_t step, const Step& result) {
  add_row({{"step", step},
           {"loss", result.loss()},
           {"lr", result.learning_rate()},
           {"loss_scale", result.loss_scale()},
           {"skipped", result.skipped()}});
}

void MetricsLog::add(const EpochScore& score) {
  const Metrics& metrics = score.metrics;
  add_row({{"step", score.step},
           {"epoch", score.epoch},
           {"held_out_loss", metrics.loss},
           {"accuracy", metrics.accuracy},
           {"mean_iou", metrics.mean_iou}});
}

void MetricsLog::add_row(const Row& row) {
  if (path_.empty()) return;
  const bool csv = path_.extension() == ".csv";
  std::vector<std::string> cells;
  for (const std::string_view column : kColumns) {
    const auto entry = row.find(column);
    const std::string number =
        entry != row.end() && std::isfinite(entry->second) ? fmt::format("{:.10g}", entry->second) : "";
    if (csv) cells.push_back(number);
    if (!csv && entry != row.end()) cells.push_back(fmt::format("\"{}\":{}", column, number.empty() ? "null" : number));
  }
  const std::string line = fmt::format("{}", fmt::join(cells, ","));
  add_line(csv ? line : '{' + line + '}');
}

void MetricsLog::add_line(const std::string& line) {
  if (!(file_ << line << '\n' << std::flush)) fail("cannot write '{}': {}", path_.string(), std::strerror(errno));
  size_ += std::ssize(line) + 1;
}

}  // namespace snug
