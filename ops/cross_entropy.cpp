#include "snug/ops/cross_entropy.h"

#include "snug/ops/checks.h"
#include "snug/ops/ops.h"

namespace snug {

std::vector<TensorType> CrossEntropy::infer(Types inputs) const {
  return {backward_ ? inputs[0] : TensorType{inputs[1].shape}};
}

Traits CrossEntropy::traits() const { return backward_ ? Traits{.overwrites = {{0, 0}}} : Traits{}; }

void CrossEntropy::gradient(Backprop& step) const {
  const std::vector<Value> inputs{step.input(0), step.input(1), step.input(2), step.gradient()};
  step.set(0, emit(CrossEntropy(range_, true), inputs, step.scope()));
}

Value cross_entropy(Value logits, Value labels, const CrossEntropyOptions& options) {
  const TensorType type = type_of(logits);
  checked("", "cross_entropy", {logits, labels}, [&] {
    expect_float(type);
    if (labels.dtype() != DType::i32) reject("labels must be integers, not {}", to_string(labels.dtype()));
    Shape per_label = type.shape;
    if (type.rank() == 2 || type.rank() == 4) per_label.erase(per_label.begin() + 1);
    if (per_label == type.shape || per_label != labels.shape()) {
      reject("logits {} and labels {} do not match", to_string(type.shape), to_string(labels.shape()));
    }
  });
  Graph& graph = Graph::of(logits);
  const LabelRange range{type.channels(), options.ignored_label};
  graph.limit_labels(labels, range);
  const Value count = graph.batch_total(sum(emit(MarkCounted(range), {labels})));
  return sum(emit(CrossEntropy(range, false), {logits, labels, count}));
}

}  // namespace snug
