#pragma once

#include "snug/runtime/op.h"
#include "snug/runtime/state.h"

namespace snug {

/// The trainer refuses labels out of range; kernels pass them over, so that none can index outside a row.
constexpr bool is_counted(int32_t label, const LabelRange& range) {
  return label != range.ignored && label >= 0 && label < range.classes;
}

/// labels -> 1 for each counted label and 0 for the rest.
class MarkCounted final : public Op {
 public:
  explicit MarkCounted(LabelRange range) : range_(range) {}

  std::string_view name() const override { return "mark_counted"; }
  std::vector<TensorType> infer(Types inputs) const override { return {{inputs[0].shape}}; }
  SNUG_KERNELS;

 private:
  LabelRange range_;
};

/// (logits, labels, count) -> each label's loss over the count, or with a fourth input, those losses' gradient, the
/// logits' gradient.
class CrossEntropy final : public Op {
 public:
  CrossEntropy(LabelRange range, bool backward) : range_(range), backward_(backward) {}

  std::string_view name() const override { return backward_ ? "cross_entropy_gradient" : "cross_entropy"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override;
  void gradient(Backprop& step) const override;
  SNUG_KERNELS;

 private:
  LabelRange range_;
  bool backward_;
};

}  // namespace snug
