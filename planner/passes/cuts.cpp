#include "snug/planner/passes/cuts.h"

#include <algorithm>

#include "snug/runtime/fail.h"

namespace snug {

std::string describe_whole_input(const Tiling& tiling) {
  if (tiling.whole_reader.empty() || tiling.whole.bytes() <= tiling.strip_bytes) return "";
  return fmt::format("'{}' cannot run in strips, and needs its whole input of {}, which is {}", tiling.whole_reader,
                     to_string(tiling.whole.shape), format_bytes(tiling.whole.bytes()));
}

std::vector<int> input_axes(const Node& node, const Cut& cut) {
  std::vector<int> axes(node.inputs.size(), -1);
  if (cut.reader >= 0) {
    axes[cut.reader] = cut.axis;
    return axes;
  }
  if (node.outputs[0].shape()[cut.axis] == 1) return {};
  const std::optional<TileRecipe> tile = node.op->tile(node, {cut.axis, {0, 1}});
  if (!tile) return {};
  std::ranges::transform(tile->inputs, axes.begin(), &AxisPart::axis);
  return axes;
}

Cut cut_following(const Node& node, Value value, int axis) {
  const auto input = static_cast<int>(std::ranges::find(node.inputs, value) - node.inputs.begin());
  if (node.op->tile_reader(node, input, axis)) return {.axis = axis, .reader = input};
  for (int own = 0; own < type_of(node.outputs[0]).rank(); ++own) {
    const std::vector<int> axes = input_axes(node, {own});
    if (!axes.empty() && axes[input] == axis) return {own};
  }
  return {};
}

std::vector<std::vector<int>> reading_nodes(const Graph& graph) {
  std::vector<std::vector<int>> readers(graph.value_count());
  for (int index = 0; index < std::ssize(graph.nodes()); ++index) {
    for (const Value input : graph.nodes()[index].inputs) readers[Graph::id(input)].push_back(index);
  }
  return readers;
}

}  // namespace snug
