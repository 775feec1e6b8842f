#pragma once

#include <memory>

#include "snug/runtime/ir/loop_op.h"
#include "snug/runtime/ir/op.h"
#include "snug/runtime/ir/tile.h"

namespace snug {

/// parts -> a tensor with each part in its stretch of the axis, and zeros in any gaps. The stretches are in order.
class Concat final : public LoopOp {
 public:
  /// A kernel takes each as an argument.
  static constexpr size_t kMostParts = 64;

  Concat(int axis, int64_t extent, std::vector<Stretch> stretches)
      : axis(axis), extent(extent), stretches(std::move(stretches)) {}

  std::string_view name() const override { return "concat"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override;
  void gradient(Backprop& step) const override;
  std::optional<TileRecipe> tile(const Node& node, const AxisPart& part) const override;
  std::shared_ptr<const Loop> loop(Types inputs) const override;

  const int axis;
  const int64_t extent;
  const std::vector<Stretch> stretches;
};

/// x -> a stretch of one of its axes. It and Concat are each other's gradient.
class Section final : public LoopOp {
 public:
  Section(int axis, Stretch stretch) : axis(axis), stretch(stretch) {}

  std::string_view name() const override { return "section"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override;
  void gradient(Backprop& step) const override;
  std::optional<TileRecipe> tile(const Node& node, const AxisPart& part) const override;
  std::shared_ptr<const Loop> loop(Types inputs) const override;

  const int axis;
  const Stretch stretch;
};

/// The Concat that lays parts of these types end to end.
Concat end_to_end(Types parts, int axis);
/// For passes: any number of parts of one type, end to end.
Value emit_joined(std::vector<Value> parts, int axis, const std::string& scope = "");

}  // namespace snug
