#include <algorithm>
#include <utility>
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

// Even an axis of extent 1 must stand where it did, as a concatenation along it takes its order from that.
Value viewed_as(Value x, Value like, const std::string& scope) {
  return lie_alike(x, like) && type_of(x).order == type_of(like).order ? x : emit(View(type_of(like)), {x}, scope);
}

// How a copy walks through its source: the extent and the stride of each run of axes, from the slowest.
std::vector<std::pair<int64_t, int64_t>> walk_of_copy(Value from, Value to) {
  const TensorType source = type_of(from);
  std::vector<std::pair<int64_t, int64_t>> runs;
  for (const int axis : type_of(to).axes()) {
    const int64_t extent = source.shape[axis];
    const int64_t stride = source.strides()[axis];
    if (extent == 1) continue;
    if (runs.empty() || runs.back().second != extent * stride) runs.emplace_back(1, 0);
    runs.back() = {runs.back().first * extent, stride};
  }
  return runs;
}

// What an earlier copy was made of, if this one puts its elements back as they lay.
Value undone_copy(const Node& node) {
  if (node.op->name() != "reorder") return {};
  const Value copy = viewed_by(node.inputs[0]) ? viewed_by(node.inputs[0]) : node.inputs[0];
  const Node* earlier = Graph::of(copy).producer(copy);
  if (!earlier || earlier->op->name() != "reorder") return {};
  const Value source = earlier->inputs[0];
  if (walk_of_copy(node.inputs[0], node.outputs[0]) != walk_of_copy(copy, source)) return {};
  return viewed_by(source) ? viewed_by(source) : source;
}

}  // namespace

void sink_views(Graph& graph) {
  rewrite(graph, [&](const Node& node, const Readers& /*readers*/) -> std::vector<Value> {
    const Value result = node.outputs[0];
    if (const Value source = undone_copy(node)) return {viewed_as(source, result, node.scope)};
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
