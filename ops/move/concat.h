#pragma once

#include "snug/runtime/ir/op.h"

namespace snug {

/// A stretch of one axis.
struct Stretch {
  int64_t first = 0;
  int64_t count = 0;

  constexpr int64_t end() const { return first + count; }
};

/// Moves `rows` runs of `bytes`, which start a stride apart. With no source it writes zeros.
struct RowCopy {
  std::byte* target = nullptr;
  const std::byte* source = nullptr;
  int64_t rows = 0;
  Bytes bytes = 0;
  Bytes target_stride = 0;
  Bytes source_stride = 0;
};

/// parts -> a tensor with each part in its stretch of the axis, and zeros in any gaps. The stretches are in order.
class Concat final : public Op {
 public:
  Concat(int axis, int64_t extent, std::vector<Stretch> stretches)
      : axis(axis), extent(extent), stretches(std::move(stretches)) {}

  std::string_view name() const override { return "concat"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.linearity = Linearity::all_inputs, .moves = true}; }
  void gradient(Backprop& step) const override;
  SNUG_KERNELS;

  const int axis;
  const int64_t extent;
  const std::vector<Stretch> stretches;

 private:
  std::vector<RowCopy> copies(const Call& call) const;
};

/// x -> a stretch of one of its axes. It and Concat are each other's gradient.
class Section final : public Op {
 public:
  Section(int axis, Stretch stretch) : axis(axis), stretch(stretch) {}

  std::string_view name() const override { return "section"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.linearity = Linearity::all_inputs, .picks = true, .moves = true}; }
  void gradient(Backprop& step) const override;
  SNUG_KERNELS;

  const int axis;
  const Stretch stretch;

 private:
  RowCopy copy(const Call& call) const;
};

/// The Concat that lays parts of these types end to end.
Concat end_to_end(Types parts, int axis);

}  // namespace snug
