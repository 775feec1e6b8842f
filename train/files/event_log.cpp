// The file is a row of TFRecords, each an Event in protocol buffers' wire format.
#include "snug/train/files/event_log.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <chrono>

#include "snug/runtime/fail.h"

namespace snug {
namespace {

template <typename Number>
std::string raw_bytes(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

std::string field(int number, int64_t value) { return varint(number << 3) + varint(value); }
std::string field(int number, double value) { return varint(number << 3 | 1) + raw_bytes(value); }
std::string field(int number, float value) { return varint(number << 3 | 5) + raw_bytes(value); }
std::string field(int number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}

// Castagnoli's polynomial, which zlib lacks.
std::string with_masked_crc(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
  }
  return bytes + raw_bytes(std::rotr(~crc, 15) + 0xa282ead8U);
}

double seconds_of_the_epoch() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// TensorBoard reads the files in the order of their names.
std::filesystem::path new_events_file(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) reject("cannot make the folder '{}' for TensorBoard: {}", folder.string(), error.message());
  return folder / fmt::format("events.out.tfevents.{:.6f}.snug.{}", seconds_of_the_epoch(), getpid());
}

}  // namespace

EventLog::EventLog(const std::filesystem::path& folder, int64_t resumed_steps)
    : file_(new_events_file(folder), 0, folder.string()) {
  constexpr int64_t kStart = 1;
  add_event(0, field(3, std::string("brain.Event:2")));
  add_event(resumed_steps + 1, field(7, field(1, kStart)));
}

std::filesystem::path EventLog::folder_of_run(const std::filesystem::path& folder, int64_t run) {
  return run == 1 ? folder : folder / fmt::format("run-{}", run);
}

int64_t EventLog::runs_in(const std::filesystem::path& folder) {
  const auto is_events = [](const std::filesystem::path& file) {
    return file.filename().native().find("tfevents") != std::string::npos;
  };
  for (int64_t runs = 0;; ++runs) {
    std::error_code absent;
    if (std::none_of(std::filesystem::directory_iterator(folder_of_run(folder, runs + 1), absent), {}, is_events))
      return runs;
  }
}

void EventLog::add(int64_t step, const Step& result) const {
  std::map<std::string, double> scalars{{"train/loss", result.loss()},
                                        {"train/lr", result.learning_rate()},
                                        {"train/gradient_norm", result.gradient_norm()},
                                        {"train/loss_scale", result.loss_scale()}};
  if (const auto parts = result.losses(); parts.size() > 1) {
    for (const auto& [name, loss] : parts) scalars["losses/" + name] = loss;
  }
  add_scalars(step, scalars);
}

void EventLog::add(const EpochScore& score) const {
  const Metrics& metrics = score.metrics;
  std::map<std::string, double> scalars{{"held_out/loss", metrics.loss}};
  if (!metrics.recall.empty()) scalars["held_out/accuracy"] = metrics.accuracy;
  if (metrics.per_pixel) scalars["held_out/mean_iou"] = metrics.mean_iou;
  if (metrics.map) scalars["held_out/map"] = *metrics.map;
  add_scalars(score.step, scalars);
}

void EventLog::add_scalars(int64_t step, const std::map<std::string, double>& scalars) const {
  std::string summary;
  for (const auto& [tag, value] : scalars) summary += field(1, field(1, tag) + field(2, static_cast<float>(value)));
  add_event(step, field(5, summary));
}

void EventLog::add_event(int64_t step, const std::string& contents) const {
  const std::string event = field(1, seconds_of_the_epoch()) + field(2, step) + contents;
  const std::string record = with_masked_crc(raw_bytes(uint64_t{event.size()})) + with_masked_crc(event);
  file_.write(std::as_bytes(std::span(record)));
}

}  // namespace snug
