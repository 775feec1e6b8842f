#pragma once

#include "snug/ops/axis.h"
#include "snug/runtime/ir/graph.h"

namespace snug {

/// (x, piece) -> the sum or mean along an axis.
class Reduce final : public Op {
 public:
  /// A long axis is summed in at most this many slices, whose results pass through the workspace.
  static int64_t slices(const Axis& axis);

  Reduce(Axis axis, TensorType result) : axis_(axis), result_(std::move(result)) {}

  std::string_view name() const override { return axis_.mean ? "mean" : "sum"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override;
  void gradient(Backprop& step) const override;
  Bytes workspace(Types inputs, const DeviceProfile& device) const override;
  SNUG_KERNELS;

 private:
  Axis axis_;
  TensorType result_;
};

/// (x, piece) -> x repeated along an axis. It and Reduce are each other's gradient.
class Repeat final : public Op {
 public:
  /// A gradient's padding is zero. A forward value's is like a real sample, as a zero could be divided by.
  enum class Padding : uint8_t { zeros, filled };

  Repeat(Axis axis, TensorType result, Padding padding) : axis_(axis), result_(std::move(result)), padding_(padding) {}

  std::string_view name() const override { return "repeat"; }
  std::vector<TensorType> infer(Types /*inputs*/) const override { return {result_}; }
  Traits traits() const override;
  void gradient(Backprop& step) const override;
  SNUG_KERNELS;

 private:
  Axis written() const { return padding_ == Padding::zeros ? axis_ : Axis{axis_.outer, axis_.extent, axis_.inner}; }

  Axis axis_;
  TensorType result_;
  Padding padding_;
};

/// Repeats the axes of extent 1 until `x` has `shape`, which is of the same rank.
Value expand(Value x, const Shape& shape, bool leading_axis_is_samples);

}  // namespace snug
