#include "snug/ops/dropout.h"

#include <algorithm>

#include "snug/ops/checks.h"
#include "snug/ops/ops.h"

namespace snug {

std::vector<TensorType> Dropout::infer(Types inputs) const {
  expect_float(inputs[0]);
  return {inputs[0]};
}

void Dropout::gradient(Backprop& step) const {
  step.set(0, emit(*this, {step.gradient(), step.piece_info()}, step.scope()));
}

Value dropout(const Scope& scope, Value x, float rate) {
  if (!(rate >= 0 && rate <= 1))
    reject_op(scope.path(), "dropout", {x}, fmt::format("rate {} is outside 0 to 1", rate));
  if (!scope.training() || rate == 0) return x;
  Graph& graph = Graph::of(x);
  // A scope that is used twice still draws two masks.
  const auto earlier = std::count_if(graph.nodes().begin(), graph.nodes().end(), [&](const Node& node) {
    return node.op->name() == "dropout" && (scope.path().empty() || node.scope == scope.path());
  });
  const bool per_sample = samples_of(x) == Samples::leading_axis;
  const DropoutMask mask{random_key(earlier, scope.path()), rate,
                         per_sample ? type_of(x).elements() / x.shape()[0] : 0};
  return emit(Dropout(mask), {x, graph.piece_info()}, scope.path());
}

}  // namespace snug
