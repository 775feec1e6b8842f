#include "snug/ops/move/reshape.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"

namespace snug {

void cancel_transposes(Graph& graph) {
  rewrite(graph, [&](const Node& node, const Readers& /*readers*/) -> std::vector<Value> {
    const auto* second = dynamic_cast<const Transpose*>(node.op.get());
    Value between = node.inputs[0];
    while (made_by<View>(between)) between = graph.producer(between)->inputs[0];
    const auto* first = made_by<Transpose>(between);
    if (!second || !first || second->swap != first->swap.inverse()) return {};
    return {emit(View(node.outputs[0].shape()), graph.producer(between)->inputs, node.scope)};
  });
}

}  // namespace snug
