#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "snug/runtime/bytes.h"

namespace snug {

enum class DType : uint8_t { f32, f16, i32, i64, u8, bf16 };

/// Extents in PyTorch's order: images are [samples, channels, height, width].
using Shape = std::vector<int64_t>;

/// A height and a width. One number means both.
struct Size2 {
  int64_t height = 0;
  int64_t width = 0;

  constexpr Size2(int64_t both = 0) : height(both), width(both) {}
  constexpr Size2(int64_t height, int64_t width) : height(height), width(width) {}
  bool operator==(const Size2&) const = default;
};

Bytes size_of(DType dtype);
int64_t element_count(const Shape& shape);

std::string to_string(DType dtype);
std::string to_string(const Shape& shape);

}  // namespace snug
