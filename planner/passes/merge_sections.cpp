#include <map>

#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/move/concat.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"

namespace snug {

void merge_sections(Graph& graph) {
  rewrite(graph, [&](const Node& node, const Readers& readers) -> std::vector<Value> {
    if (!adds_equal_shapes(node)) return {};
    const auto* first = made_by<Concat>(node.inputs[0]);
    std::multimap<int64_t, std::pair<Stretch, Value>> by_place;
    for (const Value term : node.inputs) {
      const auto* concat = made_by<Concat>(term);
      if (!concat || concat->axis != first->axis || !readers.only_one(term)) return {};
      for (size_t i = 0; i < concat->stretches.size(); ++i) {
        by_place.insert({concat->stretches[i].first, {concat->stretches[i], graph.producer(term)->inputs[i]}});
      }
    }
    if (by_place.size() > Concat::kMostParts) return {};
    std::vector<Stretch> stretches;
    std::vector<Value> parts;
    for (const auto& [place, part] : by_place) {
      if (!stretches.empty() && place < stretches.back().end()) return {};
      stretches.push_back(part.first);
      parts.push_back(part.second);
    }
    return {emit(Concat(first->axis, first->extent, stretches), parts, node.scope)};
  });
}

}  // namespace snug
