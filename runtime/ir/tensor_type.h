#pragma once

#include <vector>

#include "snug/runtime/ir/shape.h"

namespace snug {

/// Whether it is one of the 16-bit float types.
constexpr bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

/// A shape's axes, from the slowest in memory to the fastest.
using AxisOrder = std::vector<int>;

AxisOrder row_major_order(int rank);
/// Channels-last (NHWC) at rank 4, and otherwise row-major. States, and ops that take no other order, use it.
AxisOrder standard_order(int rank);

/// A dense tensor.
struct TensorType {
  Shape shape;
  DType dtype = DType::f32;
  AxisOrder order;  // empty wherever the elements lie as in the standard order

  static TensorType ordered(Shape shape, DType dtype, AxisOrder order);
  AxisOrder axes() const { return order.empty() ? standard_order(rank()) : order; }
  /// In elements, by axis.
  Shape strides() const;

  int rank() const { return static_cast<int>(shape.size()); }
  /// These two, `channels` and `rows` are for the standard order.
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

  /// Where an axis of extent 1 stands in the order makes no difference.
  bool operator==(const TensorType& other) const;
};

}  // namespace snug
