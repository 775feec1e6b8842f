#include <algorithm>
#include <vector>

#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/move/reshape.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"

namespace snug {
namespace {

Value viewed_by(Value value) { return made_by<View>(value) ? Graph::of(value).producer(value)->inputs[0] : Value(); }

bool lie_alike(Value a, Value b) {
  TensorType type = type_of(a);
  type.dtype = b.dtype();
  return type == type_of(b);
}

Value viewed_as(Value x, Value like, const std::string& scope) {
  return lie_alike(x, like) ? x : emit(View(type_of(like)), {x}, scope);
}

}  // namespace

void sink_views(Graph& graph) {
  rewrite(graph, [&](const Node& node, const Readers& /*readers*/) -> std::vector<Value> {
    const Value result = node.outputs[0];
    std::vector<Value> sources(node.inputs.size());
    std::ranges::transform(node.inputs, sources.begin(), viewed_by);
    if (std::ranges::count(sources, Value()) > 0) return {};
    if (dynamic_cast<const View*>(node.op.get())) return {viewed_as(sources[0], result, node.scope)};

    if (!dynamic_cast<const Elementwise*>(node.op.get()) || !node.op->traits().samples_apart) return {};
    for (size_t i = 0; i < sources.size(); ++i) {
      if (!lie_alike(node.inputs[i], result) || !lie_alike(sources[i], sources[0])) return {};
    }
    return {viewed_as(graph.add(node.op, sources, node.scope)[0], result, node.scope)};
  });
}

}  // namespace snug
