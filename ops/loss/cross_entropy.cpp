#include "snug/ops/loss/cross_entropy.h"

#include <cmath>
#include <numeric>

#include "snug/ops/conv/spatial.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/ops.h"
#include "snug/ops/reduce/batch_sums.h"
#include "snug/runtime/ir/tile.h"

namespace snug {
namespace {

Target target_for(int64_t classes, const CrossEntropyOptions& options) {
  const float smoothing = options.label_smoothing;
  const std::vector<float>& weights = options.class_weights;
  expect_share("label smoothing", smoothing);
  if (!weights.empty() && std::ssize(weights) != classes) {
    reject("there are {} class weights for {} classes", weights.size(), classes);
  }
  for (const float weight : weights) {
    if (weight < 0 || !std::isfinite(weight))
      reject("a class weight must be a number that is 0 or more, not {}", weight);
  }
  const float spread = smoothing / static_cast<float>(classes);
  const auto weighted = static_cast<float>(spread * std::accumulate(weights.begin(), weights.end(), 0.0));
  return {{classes, options.ignored_label}, 1 - smoothing, spread, weights.empty() ? smoothing : weighted};
}

}  // namespace

std::vector<TensorType> CrossEntropy::infer(Types inputs) const {
  return {backward_ ? inputs[0] : TensorType{inputs[1].shape}};
}

Traits CrossEntropy::traits() const { return backward_ ? Traits{.overwrites = {{0, 0}}} : Traits{}; }

void CrossEntropy::gradient(Backprop& step) const {
  std::vector<Value> inputs = Graph::of(step.output()).producer(step.output())->inputs;
  inputs.push_back(step.gradient());
  step.set(0, emit(CrossEntropy(target_, true), inputs, step.scope()));
}

std::optional<TileRecipe> CrossEntropy::tile(const Node& node, const AxisPart& part) const {
  if (backward_) return std::nullopt;
  const bool behind_classes = type_of(node.inputs[0]).channels_last() && part.axis > 0;
  TileRecipe tile{.inputs = first_part(node, {part.axis + (behind_classes ? 1 : 0), part.stretch})};
  tile.inputs[1] = part;
  return tile;
}

Target CrossEntropy::target(const Call& call) const {
  Target bound = target_;
  if (call.inputs.size() > (backward_ ? 4 : 3)) bound.class_weights = call.inputs[3].as<float>();
  return bound;
}

Value cross_entropy(Value logits, Value labels, const CrossEntropyOptions& options) {
  const TensorType type = type_of(logits);
  const Target target = checked("", "cross_entropy", {logits, labels}, [&] {
    expect_float(type);
    if (labels.dtype() != DType::i32) reject("labels must be integers, not {}", to_string(labels.dtype()));
    if (type.rank() < 2 || type.rank() > 5) {
      reject("needs logits of [samples,classes] and up to 3 more axes, not {}", to_string(type.shape));
    }
    const int axis = axis_index(type.shape, options.axis);
    if (axis != 1 && axis != type.rank() - 1) reject("the classes must be axis 1 or the last, not {}", options.axis);
    Shape per_label = type.shape;
    per_label.erase(per_label.begin() + axis);
    if (per_label != labels.shape()) {
      reject("logits {} and labels {} do not match", to_string(type.shape), to_string(labels.shape()));
    }
    return target_for(type.shape[axis], options);
  });
  Graph& graph = Graph::of(logits);
  graph.limit_labels(graph.storage(labels), target.range);
  if (axis_index(type.shape, options.axis) > 1) {
    logits = as_rows(logits);
    labels = reshape(labels, {type.shape[0], logits.shape()[1]});
  } else if (type.rank() % 2 == 1) {
    logits = as_image(logits);
    labels = reshape(labels, {type.shape[0], logits.shape()[2], logits.shape()[3]});
  }
  const auto with_weights = [&](std::vector<Value> inputs) {
    if (!options.class_weights.empty())
      inputs.push_back(graph.root().constant({target.range.classes}, options.class_weights));
    return inputs;
  };
  const Value weight = whole(sum(emit(WeighLabels(target.range), with_weights({labels}))), "cross_entropy");
  return sum(emit(CrossEntropy(target, false), with_weights({logits, labels, weight})));
}

}  // namespace snug
