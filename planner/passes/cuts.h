#pragma once

#include <optional>
#include <string>
#include <vector>

#include "snug/runtime/ir/tile.h"

// Tiling has two halves. regions.cpp and strips.cpp choose a Cut for some nodes, and `cut_graph` carries the cuts out.
namespace snug {

/// How one node runs in tiles.
struct Cut {
  int axis = -1;    // of its first output, or with a TileReader of the input that it reads in tiles. -1 for no cut.
  int reader = -1;  // that input
  int64_t tiles = 1;
  int group = 0;  // only nodes of one group run tile by tile together

  explicit operator bool() const { return axis >= 0; }
};

/// What tiling did to a step.
struct Tiling {
  int64_t tiles = 1;  // the most that any tensor is cut into
  /// In strips: the op that takes the largest tensor of samples whole, and that tensor.
  std::string whole_reader;
  TensorType whole;
  Bytes strip_bytes = 0;  // of the largest image
};

/// For a refusal. Empty if no op takes a whole tensor that is larger than a strip.
std::string describe_whole_input(const Tiling& tiling);

/// The axis along which the node cuts each input, or -1 where it needs all of it. Empty if it cannot be cut so.
std::vector<int> input_axes(const Node& node, const Cut& cut);
/// The cut with which the node takes `value` in tiles along `axis`, if there is one.
Cut cut_following(const Node& node, Value value, int axis);
/// By value: the nodes that read it.
std::vector<std::vector<int>> reading_nodes(const Graph& graph);

/// Replaces each node that has a cut by its tiles, and adds to `tiling` what that did.
void cut_graph(Graph& graph, const std::vector<Cut>& cuts, Tiling& tiling);

}  // namespace snug
