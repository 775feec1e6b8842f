#include <set>

#include "snug/ops/cast.h"
#include "snug/planner/rewrites/rewrites.h"
#include "snug/planner/rewriting.h"

namespace snug {
namespace {

const State* input_state(const Graph& graph, Value value) {
  const int index = graph.info(value).state;
  return index >= 0 && graph.states()[index].role == Role::input ? &graph.states()[index] : nullptr;
}

bool narrows(const Node& node) {
  return dynamic_cast<const Cast*>(node.op.get()) && node.outputs[0].dtype() == DType::f16;
}

}  // namespace

void narrow_inputs(std::span<Graph* const> graphs) {
  std::set<std::string> read_as_stored;
  for (const Graph* graph : graphs) {
    for (const Node& node : graph->nodes()) {
      for (const Value value : node.inputs) {
        const State* input = input_state(*graph, value);
        if (input && !narrows(node)) read_as_stored.insert(input->name);
      }
    }
  }
  for (Graph* graph : graphs) {
    rewrite(*graph, [&](const Node& node, const Readers& /*readers*/) -> std::vector<Value> {
      const State* input = input_state(*graph, node.inputs[0]);
      if (!input || !narrows(node) || read_as_stored.contains(input->name)) return {};
      graph->retype_input(node.inputs[0], DType::f16);
      return {node.inputs[0]};
    });
  }
}

}  // namespace snug
