#pragma once

#include <algorithm>

#include "snug/train/data/boxes.h"
#include "snug/train/data/images/png_writer.h"

namespace snug::images {

/// A picture, upright and at its own size, with predictions drawn on it.
class Overlay {
 public:
  Overlay(const std::filesystem::path& picture, Size2 upright);
  static Bytes working_bytes(Size2 size) {
    return 3 * size.height * size.width + 256 * std::max(size.height, size.width);
  }

  /// Class 0, the usual background, is left as it is.
  void tint_row(int64_t y, std::span<const int64_t> classes);
  /// With its class's name, or its number if that has other letters than ASCII's, and its score.
  void draw(const Box& box, const std::string& name);
  void save(const std::filesystem::path& path) const;

 private:
  uint8_t& level(size_t channel, int64_t y, int64_t x) {
    return planes_[(channel * size_.height + y) * size_.width + x];
  }
  void fill(int64_t top, int64_t left, Size2 size, Colour colour);

  Size2 size_;
  std::vector<uint8_t> planes_;
};

}  // namespace snug::images
