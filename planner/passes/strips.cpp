// Cuts pictures, volumes and signals into strips. The cut starts at each op on images, and spreads as far as it can.
#include <algorithm>
#include <bit>

#include "snug/ops/move/concat.h"
#include "snug/planner/passes/cuts.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/runtime/arithmetic.h"

namespace snug {
namespace {

Bytes widest_operand(const Node& node) {
  Bytes widest = 0;
  for (const Value value : {node.inputs[0], node.outputs[0]}) {
    if (samples_of(value) == Samples::leading_axis) widest = std::max(widest, type_of(value).bytes());
  }
  return widest;
}

// The longer of the largest input's first and last side.
int64_t side_to_cut(const Graph& graph) {
  TensorType largest;
  for (const State& state : graph.states()) {
    if (state.role == Role::input && state.type.rank() > 2 && state.type.elements() > largest.elements())
      largest = state.type;
  }
  return largest.rank() == 0 ? 0 : std::max(largest.shape[2], largest.shape.back());
}

// Along the side that can be cut finer. A volume is an image of its planes, and cannot be cut within one.
Cut first_cut(const Node& node) {
  const Value image = node.inputs[0];
  if (!node.op->traits().spatial || samples_of(image) != Samples::leading_axis) return {};
  const auto steps = [&](int axis) {
    const int64_t extent = node.outputs[0].shape()[axis];
    const std::optional<TileRecipe> tile = node.op->tile(node, {axis, {extent / 2, 1}});
    return tile ? extent / (tile->made ? tile->made->count : 1) : image.shape()[axis];
  };
  return cut_following(node, image, steps(3) > steps(2) ? 3 : 2);
}

std::vector<Cut> spread_cuts(const Graph& graph) {
  const std::vector<Node>& nodes = graph.nodes();
  const std::vector<std::vector<int>> readers = reading_nodes(graph);
  std::vector<Cut> cuts(nodes.size());
  std::vector<int> open;
  const auto offer = [&](int index, const Cut& cut) {
    if (cuts[index] || !cut || input_axes(nodes[index], cut).empty()) return;
    cuts[index] = cut;
    open.push_back(index);
  };
  const auto spread_from = [&](Value value, int axis) {
    if (axis < 0 || samples_of(value) != Samples::leading_axis) return;
    const int maker = graph.info(value).producer;
    if (maker >= 0 && nodes[maker].outputs[0] == value) offer(maker, {axis});
    for (const int reader : readers[Graph::id(value)]) {
      if (!cuts[reader]) offer(reader, cut_following(nodes[reader], value, axis));
    }
  };
  for (int seed = 0; seed < std::ssize(nodes); ++seed) {
    if (!cuts[seed]) offer(seed, first_cut(nodes[seed]));
    while (!open.empty()) {
      const int index = open.back();
      open.pop_back();
      const std::vector<int> axes = input_axes(nodes[index], cuts[index]);
      for (size_t i = 0; i < axes.size(); ++i) spread_from(nodes[index].inputs[i], axes[i]);
      if (cuts[index].reader < 0) spread_from(nodes[index].outputs[0], cuts[index].axis);
    }
  }
  return cuts;
}

void note_whole_inputs(const Node& node, const Cut& cut, Tiling& tiling) {
  if (node.op->traits().view) return;
  const std::vector<int> axes = cut ? input_axes(node, cut) : std::vector(node.inputs.size(), -1);
  for (size_t i = node.op->traits().writes_state ? node.outputs.size() : 0; i < axes.size(); ++i) {
    const TensorType type = type_of(node.inputs[i]);
    if (axes[i] >= 0 || samples_of(node.inputs[i]) != Samples::leading_axis || type.bytes() <= tiling.whole.bytes())
      continue;
    tiling.whole_reader = node.label();
    tiling.whole = type;
  }
}

}  // namespace

Bytes widest_image(const Graph& graph) {
  Bytes widest = 0;
  for (const Node& node : graph.nodes())
    widest = std::max(widest, node.op->traits().spatial ? widest_operand(node) : 0);
  return widest;
}

void cut_strips(Graph& graph, int64_t thickness, Bytes tile_bytes, Tiling& tiling) {
  // Fewer would save too little to be worth their halos.
  constexpr int64_t kFewestStrips = 8;
  const Bytes widest = widest_image(graph);
  if (widest == 0 || (thickness > 0 && side_to_cut(graph) <= thickness)) return;
  const int64_t by_hand = thickness > 0 ? ceil_div(side_to_cut(graph), thickness) : 0;
  const Bytes strip_bytes = std::min(tile_bytes, ceil_div(widest, kFewestStrips));
  tiling.strip_bytes = by_hand > 0 ? widest / by_hand : strip_bytes;
  split_norms(graph);
  std::vector<Cut> cuts = spread_cuts(graph);
  for (size_t i = 0; i < cuts.size(); ++i) {
    note_whole_inputs(graph.nodes()[i], cuts[i], tiling);
    if (by_hand > 0) {
      cuts[i].tiles = by_hand;
    } else {
      // A power of two gives the usual sizes equal strips, which share their kernels.
      const uint64_t count =
          std::bit_ceil<uint64_t>(ceil_div(std::min(widest, widest_operand(graph.nodes()[i])), strip_bytes));
      cuts[i].tiles = static_cast<int64_t>(std::min<uint64_t>(count, Concat::kMostParts));
    }
  }
  cut_graph(graph, cuts, tiling);
}

}  // namespace snug
