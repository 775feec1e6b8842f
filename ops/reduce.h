#pragma once

#include "snug/runtime/graph.h"

namespace snug {

/// Memory seen as [outer][extent][inner], of which the middle is summed or repeated.
struct Axis {
  int64_t outer = 1;
  int64_t extent = 1;
  int64_t inner = 1;
  int64_t per_sample = 0;  // the extent's share for each sample; 0 if it does not span samples
  bool mean = false;

  /// Without the padding.
  constexpr int64_t real_extent(const PieceInfo& piece) const {
    return per_sample ? piece.samples * per_sample : extent;
  }
  constexpr float scale(const PieceInfo& piece) const {
    return mean ? 1 / static_cast<float>(per_sample ? piece.batch_samples * per_sample : extent) : 1;
  }
};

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

/// The Axis of a run of axes that are adjacent in memory, given the slowest first.
Axis axis_of(const Shape& shape, const std::vector<int>& run, bool leading_axis_is_samples = false);

/// Repeats the axes of extent 1 until `x` has `shape`, which is of the same rank.
Value expand(Value x, const Shape& shape, bool leading_axis_is_samples);

/// The axes of a shape of this rank, from the slowest in memory to the fastest.
std::vector<int> storage_order(int rank);

}  // namespace snug
