#pragma once

#include "snug/runtime/ir/shape.h"

namespace snug {

/// Whether it is one of the 16-bit float types.
constexpr bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

/// A dense tensor. Those of rank 4 are stored channels-last (NHWC), all others row-major.
struct TensorType {
  Shape shape;
  DType dtype = DType::f32;

  int rank() const { return static_cast<int>(shape.size()); }
  bool channels_last() const { return rank() == 4; }
  /// Whether that order differs from row-major.
  bool permuted() const { return channels_last() && shape[1] > 1 && shape[2] * shape[3] > 1; }
  bool is_float() const { return dtype == DType::f32 || is_half(dtype); }
  /// The type in which users give and get it.
  DType host_dtype() const { return is_float() ? DType::f32 : dtype == DType::u8 ? DType::u8 : DType::i64; }
  int64_t elements() const { return element_count(shape); }
  Bytes bytes() const { return elements() * size_of(dtype); }

  /// The extent that is contiguous in memory, and how many such rows there are.
  int64_t channels() const { return shape.empty() ? 1 : channels_last() ? shape[1] : shape.back(); }
  int64_t rows() const { return elements() / channels(); }

  bool operator==(const TensorType&) const = default;
};

}  // namespace snug
