#include <algorithm>
#include <functional>
#include <iterator>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/move/concat.h"
#include "snug/ops/norm/batch_norm.h"
#include "snug/ops/optimizer/state_writes.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"
#include "snug/runtime/ir/loop_op.h"

namespace snug {
namespace {

using Run = std::vector<const Node*>;

// What a run may hold in memory before its time, or past it.
constexpr Bytes kMostHeld = 1_MiB;

// Has runs of the chosen nodes become one node each, where the first or the last of them stood.
void join_runs(Graph& graph, bool at_first, const std::function<Bytes(const Node&)>& held,
               const std::function<Node(const Run&)>& join) {
  std::vector<Run> runs(1);
  std::set<int> made;  // by the open run
  Bytes bytes = 0;
  for (const Node& node : graph.nodes()) {
    const Bytes own = held(node);
    const bool chosen = own > 0 && 2 * own <= kMostHeld;
    const bool waits =
        !at_first && std::ranges::any_of(node.inputs, [&](Value v) { return made.contains(Graph::id(v)); });
    if (waits || (chosen && bytes + own > kMostHeld)) {
      runs.emplace_back();
      made.clear();
      bytes = 0;
    }
    if (!chosen) continue;
    runs.back().push_back(&node);
    bytes += own;
    for (const Value output : node.outputs) made.insert(Graph::id(output));
  }

  std::erase_if(runs, [](const Run& run) { return run.size() < 2; });
  if (runs.empty()) return;
  std::vector<Node> nodes = graph.take_nodes();  // which stay where the runs point
  std::vector<const Run*> run_of(nodes.size());
  for (const Run& run : runs) {
    for (const Node* node : run) run_of[node - nodes.data()] = &run;
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (!run_of[i]) {
      graph.restore(std::move(nodes[i]));
    } else if (&nodes[i] == (at_first ? run_of[i]->front() : run_of[i]->back())) {
      graph.restore(join(*run_of[i]));
    }
  }
}

// Of an op whose inputs are its states, then values, and last the PieceInfo.
std::span<const Value> written_values(const Node& node) {
  return std::span(node.inputs).first(node.inputs.size() - 1).subspan(node.outputs.size());
}

template <typename Write>
void join_writes(Graph& graph, const std::string& scope) {
  const auto held = [](const Node& node) {
    Bytes bytes = 0;
    if (!dynamic_cast<const Write*>(node.op.get())) return bytes;
    for (const Value value : written_values(node)) bytes += type_of(value).bytes();
    return bytes;
  };
  join_runs(graph, false, held, [&](const Run& run) {
    Node all{.scope = scope};
    std::vector<Value> values;
    decltype(Write::parts) parts;
    for (const Node* node : run) {
      std::ranges::copy(dynamic_cast<const Write&>(*node->op).parts, std::back_inserter(parts));
      std::ranges::copy(node->outputs, std::back_inserter(all.outputs));
      std::copy_n(node->inputs.begin(), node->outputs.size(), std::back_inserter(all.inputs));
      std::ranges::copy(written_values(*node), std::back_inserter(values));
    }
    std::ranges::copy(values, std::back_inserter(all.inputs));
    all.inputs.push_back(graph.piece_info());
    all.op = std::make_shared<Write>(parts);
    return all;
  });
}

// The fuser makes one kernel of a concatenation and a cast behind it, but not of many casts and their concatenation.
std::vector<Value> cast_after_joining(const Node& node, const Readers& readers) {
  if (node.inputs.size() < 2 || !dynamic_cast<const Concat*>(node.op.get())) return {};
  Graph& graph = Graph::of(node.inputs[0]);
  std::vector<Value> weights;
  for (const Value part : node.inputs) {
    const Value weight = cast_source(part);
    if (!weight || graph.producer(weight) || weight.dtype() != DType::f32 || !readers.only_one(part)) return {};
    weights.push_back(weight);
  }
  return {emit_cast(graph.add(node.op, weights, node.scope)[0], node.outputs[0].dtype(), node.scope)};
}

void join_casts(Graph& graph) {
  std::vector<bool> fuses(graph.value_count());
  for (const Node& node : graph.nodes()) {
    if (!dynamic_cast<const LoopOp*>(node.op.get())) continue;
    for (const Value input : node.inputs) fuses[Graph::id(graph.storage(input))] = true;
  }
  const auto held = [&](const Node& node) -> Bytes {
    const int state = graph.info(node.inputs[0]).state;
    if (state < 0 || graph.states()[state].role != Role::parameter || !node.op->traits().casts) return 0;
    const Value cast = node.outputs[0];
    return cast.dtype() == graph.settings.precision && !fuses[Graph::id(cast)] ? type_of(cast).bytes() : 0;
  };
  join_runs(graph, true, held, [&](const Run& run) {
    Node all{std::make_shared<NarrowAll>(graph.settings.precision), run[0]->scope};
    for (const Node* node : run) {
      all.inputs.push_back(node->inputs[0]);
      all.outputs.push_back(node->outputs[0]);
    }
    return all;
  });
}

}  // namespace

void share_launches(Graph& graph) {
  rewrite(graph, cast_after_joining);
  join_casts(graph);
  join_writes<NormTrack>(graph, "running statistics");
  join_writes<Accumulate>(graph, "small gradients");
}

}  // namespace snug
