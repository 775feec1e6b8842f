#include "snug/planner/verify/verify_graph.h"

#include <algorithm>
#include <vector>

namespace snug {

std::string find_flaw(const Graph& graph) {
  std::vector<bool> made(graph.value_count());
  const auto type = [&](Value value) -> const TensorType& { return graph.info(value).type; };
  std::vector<TensorType> types;  // never shrinks, so that the shapes' memory serves again
  for (const Node& node : graph.nodes()) {
    if (types.size() < node.inputs.size()) types.resize(node.inputs.size());
    const Types inputs(types.begin(), std::ranges::transform(node.inputs, types.begin(), type).out);
    for (const Value input : node.inputs) {
      const ValueInfo& info = graph.info(input);
      if (!made[Graph::id(input)] && (info.state < 0 || info.producer >= 0))
        return node.label() + " reads a value that has not been made";
      if (!info.type.order.empty() && !node.op->traits().any_order)
        return node.label() + " reads a value in an order that it does not take";
    }
    if (!std::ranges::equal(node.op->infer(inputs), node.outputs, {}, {}, type))
      return node.label() + " does not make the types that it had";
    for (const Value output : node.outputs) {
      if (made[Graph::id(output)]) return node.label() + " makes a value for the second time";
      made[Graph::id(output)] = true;
    }
  }
  return "";
}

}  // namespace snug
