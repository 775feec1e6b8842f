#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "snug/ops/move/reshape.h"
#include "snug/planner/passes/loop_group.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"

namespace snug {
namespace {

// A state write reads a value that `host`, which runs soon after it, has all the inputs to make.
struct Remake {
  Node write;
  Value value;
  LoopGroup host;  // with the value as one more output
};

std::optional<LoopGroup> also_making(const Node& node, const LoopGroup& maker) {
  const std::optional<LoopGroup> host = LoopGroup::of(node);
  if (!host || host->own_kernel || node.outputs == maker.outputs) return std::nullopt;
  const auto is_read = [&](Value input) { return std::ranges::count(host->inputs, input) > 0; };
  if (maker.inputs.empty() || !std::ranges::all_of(maker.inputs, is_read) || is_read(maker.outputs[0]))
    return std::nullopt;
  return host->beside(maker, std::ranges::max(maker.inputs, {}, [](Value input) { return type_of(input).bytes(); }));
}

// By the node of each host.
std::map<size_t, Remake> find_remakes(const Graph& graph) {
  constexpr size_t kSoon = 8;
  const std::vector<Node>& nodes = graph.nodes();
  const std::vector<int> readers = count_readers(graph);
  std::vector<size_t> last_reader(graph.value_count());
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const Value input : nodes[i].inputs) last_reader[Graph::id(graph.storage(input))] = i;
  }
  std::map<size_t, Remake> remakes;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Node& write = nodes[i];
    if (!write.op->traits().writes_state || write.outputs.size() > 1 || readers[Graph::id(write.outputs[0])] > 0)
      continue;
    for (const Value input : write.inputs) {
      const Value value = graph.storage(input);
      const Node* source = graph.producer(value);
      if (!source || source->outputs.size() > 1 || last_reader[Graph::id(value)] != i) continue;
      const std::optional<LoopGroup> maker = LoopGroup::of(*source);
      std::optional<LoopGroup> host;
      size_t at = i;
      while (maker && !maker->own_kernel && !maker->loop.sum() && !host && ++at < std::min(i + kSoon, nodes.size())) {
        if (!remakes.contains(at)) host = also_making(nodes[at], *maker);
      }
      if (!host) continue;
      remakes.emplace(at, Remake{write, value, *host});
      break;
    }
  }
  return remakes;
}

}  // namespace

void remake_activations(Graph& graph) {
  std::map<size_t, Remake> remakes = find_remakes(graph);
  std::vector<bool> delayed(graph.nodes().size());
  for (auto& [host, remake] : remakes) {
    delayed[graph.info(remake.write.outputs[0]).producer] = true;
    for (Value& input : remake.write.inputs) input = graph.storage(input) == remake.value ? Value() : input;
  }
  std::vector<Node> nodes = graph.take_nodes();
  std::map<int, const Node*> originals;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (delayed[i]) originals[Graph::id(nodes[i].outputs[0])] = &nodes[i];
    const auto found = remakes.find(i);
    if (found == remakes.end()) {
      if (!delayed[i]) graph.restore(nodes[i]);
      continue;
    }
    auto& [write, value, host] = found->second;
    const Value again = host.outputs.back() = graph.twin_of(value);
    graph.restore(host.node());
    const Node& original = *originals.at(Graph::id(write.outputs[0]));
    for (size_t k = 0; k < write.inputs.size(); ++k) {
      if (!write.inputs[k]) write.inputs[k] = emit(View(type_of(original.inputs[k])), {again}, write.scope);
    }
    graph.restore(write);
  }
  prune(graph);
}

}  // namespace snug
