#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/move/concat.h"
#include "snug/ops/optimizer/state_writes.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"

namespace snug {
namespace {

// The parameter that `value` is a 16-bit cast of, or null.
const State* narrowed_parameter(Value value) {
  if (!cast_source(value) || !is_half(value.dtype())) return nullptr;
  const Graph& graph = Graph::of(value);
  const int state = graph.info(cast_source(value)).state;
  return state >= 0 && graph.states()[state].role == Role::parameter ? &graph.states()[state] : nullptr;
}

// The parameters whose casts, end to end, are the node's result. Empty if it is anything else.
std::vector<State> narrowed_parameters(const Node& node) {
  const auto* concat = made_by<Concat>(node.outputs[0]);
  std::vector<State> parameters;
  int64_t elements = 0;
  for (const Value part : concat && concat->axis == 0 ? node.inputs : node.outputs) {
    const State* parameter = narrowed_parameter(part);
    if (!parameter || elements % kPartAlignment != 0) return {};
    parameters.push_back(*parameter);
    elements += parameter->type.elements();
  }
  return elements == type_of(node.outputs[0]).elements() ? parameters : std::vector<State>();
}

}  // namespace

void cast_weights_once(Graph& piece, DType precision) {
  std::map<int, State> copy_for;  // by value
  for (const Node& node : piece.nodes()) {
    const std::vector<State> parameters = narrowed_parameters(node);
    if (parameters.empty() || node.outputs[0].dtype() != precision) continue;
    State copy{.role = Role::copy, .type = type_of(node.outputs[0])};
    int64_t first = 0;
    for (const State& parameter : parameters) {
      copy.name += (copy.name.empty() ? "" : " + ") + parameter.name;
      copy.copied[parameter.name] = std::exchange(first, first + parameter.type.elements());
    }
    if (copy.copied.size() == parameters.size()) copy_for[Graph::id(node.outputs[0])] = copy;
  }
  rewrite(piece, [&](const Node& node, const Readers& /*readers*/) {
    const auto copy = copy_for.find(Graph::id(node.outputs[0]));
    return copy == copy_for.end() ? std::vector<Value>() : std::vector{piece.state(copy->second)};
  });
}

}  // namespace snug
