#pragma once

#include <algorithm>
#include <array>

#include "snug/train/files/input_file.h"

namespace snug::images {

/// Reads a file from start to end through a small buffer.
class ByteStream {
 public:
  explicit ByteStream(const InputFile& file) : file_(file) {}

  const InputFile& file() const { return file_; }

  /// Some of the next bytes, and none only at the end.
  std::span<const uint8_t> peek() {
    if (position_ >= file_.size()) return {};
    if (position_ < buffered_from_ || position_ >= buffered_to_) {
      buffered_from_ = position_;
      buffered_to_ = std::min(file_.size(), position_ + (position_ == 0 ? kHeaderBytes : std::ssize(buffer_)));
      file_.read(position_, std::as_writable_bytes(std::span(buffer_).first(buffered_to_ - position_)));
    }
    return std::span(buffer_).subspan(position_ - buffered_from_, buffered_to_ - position_);
  }
  void skip(Bytes count) { position_ += count; }

  bool ends_with(std::string_view ending) const {
    std::string tail(std::min<Bytes>(std::ssize(ending), file_.size()), 0);
    file_.read(file_.size() - std::ssize(tail), std::as_writable_bytes(std::span(tail)));
    return tail == ending;
  }

  /// Returns how many bytes there were.
  size_t read(std::span<uint8_t> target) {
    size_t done = 0;
    while (done < target.size() && !peek().empty()) {
      const size_t count = std::min(peek().size(), target.size() - done);
      std::copy_n(peek().begin(), count, &target[done]);
      skip(static_cast<Bytes>(count));
      done += count;
    }
    return done;
  }

 private:
  static constexpr Bytes kHeaderBytes = 4_KiB;  // all that most files need read to be checked

  const InputFile& file_;
  Bytes position_ = 0;
  Bytes buffered_from_ = 0;
  Bytes buffered_to_ = 0;
  // libjpeg-turbo takes its fast path only while a few KiB are in hand.
  std::array<uint8_t, 64_KiB> buffer_;
};

}  // namespace snug::images
