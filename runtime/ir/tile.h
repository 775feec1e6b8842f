#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "snug/runtime/ir/graph.h"

// What ops tell the tiling pass: which part of each input a part of the output needs.
namespace snug {

/// A stretch of one axis.
struct Stretch {
  int64_t first = 0;
  int64_t count = 0;

  constexpr int64_t end() const { return first + count; }
  bool operator==(const Stretch&) const = default;
};

/// Of a tensor. With no axis it is all of it.
struct AxisPart {
  int axis = -1;
  Stretch stretch;

  bool whole() const { return axis < 0; }
};

/// How to make a part of a node's first output.
struct TileRecipe {
  /// Null for the node's own op.
  std::shared_ptr<const Op> op;
  /// For each input. The op does not get those whose stretch is empty.
  std::vector<AxisPart> inputs;
  /// Where the op's result lies, if it is more than was asked for. The excess may be wrong, as it is cut off.
  std::optional<Stretch> made;
};

/// Stands for an op that takes one input a tile at a time, and whose results are whole, as a sum's are.
class TileReader {
 public:
  virtual ~TileReader() = default;

  /// The stretches come in order and cover the axis. Both functions add nodes to the graph.
  virtual void take(Value tile, Stretch stretch) = 0;
  /// What replaces the node's outputs.
  virtual std::vector<Value> finish() = 0;
};

TensorType with_extent(const TensorType& type, int axis, int64_t extent);

/// The same part of each input that has the output's extent on that axis, with axes lined up from the last as in a
/// broadcast. The others are whole.
std::vector<AxisPart> same_parts(const Node& node, AxisPart part);
/// The part of the first input, and all of the others.
std::vector<AxisPart> first_part(const Node& node, AxisPart part);
/// Whether it cuts the first output between the batch's samples.
bool cuts_samples(const Node& node, AxisPart part);

}  // namespace snug
