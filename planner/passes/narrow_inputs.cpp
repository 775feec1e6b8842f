#include <array>
#include <map>

#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"

namespace snug {
namespace {

const State* input_state(const Graph& graph, Value value) {
  const int index = graph.info(value).state;
  return index >= 0 && graph.states()[index].role == Role::input ? &graph.states()[index] : nullptr;
}

// The type in which the node needs its inputs.
DType needed_type(const Node& node) { return node.op->traits().casts ? node.outputs[0].dtype() : DType::f32; }

}  // namespace

void narrow_inputs(StepGraphs& step) {
  const std::array graphs{step.graphs[Phase::piece].get(), step.graphs[Phase::evaluate].get()};
  std::map<std::string, DType> stored;
  for (const Graph* graph : graphs) {
    for (const Node& node : graph->nodes()) {
      for (const Value value : node.inputs) {
        const State* input = input_state(*graph, value);
        if (!input) continue;
        DType& type = stored.try_emplace(input->name, needed_type(node)).first->second;
        if (type != needed_type(node)) type = DType::f32;
      }
    }
  }
  for (Graph* graph : graphs) {
    rewrite(*graph, [&](const Node& node, const Readers& /*readers*/) -> std::vector<Value> {
      const State* input = input_state(*graph, node.inputs[0]);
      if (!input || !is_half(needed_type(node)) || !is_half(stored.at(input->name))) return {};
      State narrow = *input;
      narrow.type.dtype = needed_type(node);
      graph->redeclare(narrow);
      return {node.inputs[0]};
    });
  }
}

}  // namespace snug
