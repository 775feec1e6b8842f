#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "snug/ops/move/concat.h"
#include "snug/ops/norm/batch_norm.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"

namespace snug {
namespace {

const Concat* concat_without_gaps(const Node& node) {
  const auto* concat = dynamic_cast<const Concat*>(node.op.get());
  return concat && end_to_end(types_of(node.inputs), concat->axis).extent == concat->extent ? concat : nullptr;
}

class Statistics {
 public:
  std::vector<Value> of(Value x, Value piece, const std::string& scope) {
    std::vector<Value>& known = known_[Graph::id(x)];
    if (!known.empty()) return known;
    if (!joins_channels(x)) return known = emit_all(NormStatistics(), {x, piece}, scope);
    std::vector<std::vector<Value>> parts(2);
    for (const Value part : std::vector(Graph::of(x).producer(x)->inputs)) {
      const std::vector<Value> own = of(part, piece, scope);
      for (const int i : {0, 1}) parts[i].push_back(own[i]);
    }
    for (const std::vector<Value>& moments : parts)
      known.push_back(emit(end_to_end(types_of(moments), 0), moments, scope));
    return known;
  }

  static bool joins_channels(Value x) {
    const Node* source = Graph::of(x).producer(x);
    const Concat* concat = source ? concat_without_gaps(*source) : nullptr;
    return concat && concat->axis == 1;
  }

  std::vector<Value> operator()(const Node& node, const Readers& /*readers*/) {
    if (!dynamic_cast<const NormStatistics*>(node.op.get())) return {};
    const Value x = node.inputs[0];
    if (joins_channels(x) || known_.contains(Graph::id(x))) return of(x, node.inputs[1], node.scope);
    known_[Graph::id(x)] = node.outputs;
    return {};
  }

 private:
  std::map<int, std::vector<Value>> known_;
};

}  // namespace

void nest_concatenations(Graph& graph) {
  struct Joined {
    std::vector<Value> parts;
    Value whole;
  };
  std::map<std::pair<int, int>, Joined> latest;  // by the axis and the first part
  rewrite(graph, [&](const Node& node, const Readers& /*readers*/) -> std::vector<Value> {
    const Concat* concat = concat_without_gaps(node);
    if (!concat) return {};
    Joined& slot = latest[{concat->axis, Graph::id(node.inputs[0])}];
    const Joined before = std::exchange(slot, {node.inputs, node.outputs[0]});
    const auto [unmatched, rest] = std::ranges::mismatch(before.parts, node.inputs);
    if (!before.whole || unmatched != before.parts.end()) return {};
    std::vector parts{before.whole};
    parts.insert(parts.end(), rest, node.inputs.end());
    return {slot.whole =
                parts.size() == 1 ? parts[0] : emit(end_to_end(types_of(parts), concat->axis), parts, node.scope)};
  });
}

void share_statistics(Graph& graph) { rewrite(graph, Statistics()); }

}  // namespace snug
