#pragma once

#include <set>

#include "snug/runtime/ir/graph.h"

namespace snug {

/// Nodes that treat each sample apart, and that can all run where the last of them stands.
struct WideRegion {
  std::set<int> nodes;
  std::vector<Value> inputs;   // those that hold samples
  std::vector<Value> outputs;  // those that are read outside
  Bytes widest = 0;
};

/// The node's op over another number of samples, or null if it mixes them or depends on their places in the batch.
std::shared_ptr<const Op> over_samples(const Node& node, int64_t samples);

/// Disjoint regions, each with a tensor that is over `least` bytes and far larger than all its inputs and outputs.
std::vector<WideRegion> find_wide_regions(const Graph& graph, Bytes least);

}  // namespace snug
