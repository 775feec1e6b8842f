#include "snug/planner/passes/rewriting.h"

#include <algorithm>

#include "snug/runtime/ir/loop_op.h"

namespace snug {

void prune(Graph& graph) { prune(graph, {}); }

void prune(Graph& graph, std::span<const Value> wanted) {
  std::vector<bool> needed(graph.value_count());
  for (const Value value : wanted) needed[Graph::id(value)] = true;
  std::vector<bool> kept(graph.nodes().size());
  for (size_t i = kept.size(); i-- > 0;) {
    const Node& node = graph.nodes()[i];
    kept[i] = std::ranges::any_of(node.outputs, [&](Value v) { return needed[Graph::id(v)]; }) ||
              node.op->traits().writes_state;
    if (!kept[i]) continue;
    for (const Value input : node.inputs) needed[Graph::id(input)] = true;
  }
  if (std::ranges::find(kept, false) == kept.end()) return;
  std::vector<Node> nodes = graph.take_nodes();
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (kept[i]) graph.restore(std::move(nodes[i]));
  }
}

std::vector<int> count_readers(const Graph& graph) {
  std::vector<int> counts(graph.value_count());
  for (const Node& node : graph.nodes()) {
    for (const Value input : node.inputs) ++counts[Graph::id(input)];
  }
  return counts;
}

void Readers::hand_over(Value from, Value to) {
  counts_.resize(std::max<size_t>(counts_.size(), Graph::id(to) + 1));
  counts_[Graph::id(to)] += counts_[Graph::id(from)];
}

void rewrite(Graph& graph, const RewriteRule& rule) {
  Readers readers(graph);
  std::vector<Value> replacement(graph.value_count());
  bool changed = false;
  for (Node& node : graph.take_nodes()) {
    for (Value& input : node.inputs) {
      if (changed && replacement[Graph::id(input)]) input = replacement[Graph::id(input)];
    }
    const std::vector<Value> results = rule(node, readers);
    for (size_t i = 0; i < std::min(results.size(), node.outputs.size()); ++i) {
      // A view of it would otherwise see other elements.
      const Value result = in_order(results[i], type_of(node.outputs[i]).axes(), node.scope);
      replacement[Graph::id(node.outputs[i])] = result;
      readers.hand_over(node.outputs[i], result);
    }
    if (results.empty()) graph.restore(std::move(node));
    changed |= !results.empty();
  }
  if (changed || graph.value_count() > std::ssize(replacement)) prune(graph);
}

}  // namespace snug
