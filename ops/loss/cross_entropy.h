#pragma once

#include "snug/runtime/ir/op.h"
#include "snug/runtime/ir/state.h"

namespace snug {

/// The trainer refuses labels out of range; kernels pass them over, so that none can index outside a row.
constexpr bool is_counted(int32_t label, const LabelRange& range) {
  return label != range.ignored && label >= 0 && label < range.classes;
}

/// (labels, [class weights]) -> each counted label's weight, and 0 for the rest.
class WeighLabels final : public Op {
 public:
  struct Rule {
    LabelRange range;
    const float* class_weights;  // or null

    constexpr float weight(int32_t label) const {
      return !is_counted(label, range) ? 0 : class_weights ? class_weights[label] : 1;
    }
  };

  explicit WeighLabels(LabelRange range) : range_(range) {}

  std::string_view name() const override { return "weigh_labels"; }
  std::vector<TensorType> infer(Types inputs) const override { return {{inputs[0].shape}}; }
  SNUG_KERNELS;

 private:
  Rule rule(const Call& call) const { return {range_, call.inputs.size() > 1 ? call.inputs[1].as<float>() : nullptr}; }

  LabelRange range_;
};

/// What a row's log-probabilities are summed against: the label's weight, with a share of it spread over all classes.
struct Target {
  LabelRange range;
  float kept = 1;          // the share that stays with the label
  float spread = 0;        // the share that each class gets
  float spread_total = 0;  // times the sum of the classes' weights
  const float* class_weights = nullptr;

  constexpr float weight(int64_t index) const { return class_weights ? class_weights[index] : 1; }
  constexpr float at(int64_t index, int32_t label) const {
    return weight(index) * (index == label ? kept + spread : spread);
  }
  constexpr float total(int32_t label) const { return kept * weight(label) + spread_total; }
};

/// (logits, labels, the batch's weight, [class weights]) -> each label's loss over that weight. Backward, those losses'
/// gradient is one more input, and the output is the logits' gradient. Rows may be padded past their classes.
class CrossEntropy final : public Op {
 public:
  CrossEntropy(const Target& target, bool backward) : target_(target), backward_(backward) {}

  std::string_view name() const override { return backward_ ? "cross_entropy_gradient" : "cross_entropy"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override;
  std::vector<double> numbers() const override { return {target_.kept}; }
  void gradient(Backprop& step) const override;
  std::optional<TileRecipe> tile(const Node& node, const AxisPart& part) const override;
  SNUG_KERNELS;

 private:
  Target target(const Call& call) const;

  Target target_;
  bool backward_;
};

}  // namespace snug
