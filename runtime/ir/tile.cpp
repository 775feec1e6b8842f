#include "snug/runtime/ir/tile.h"

#include <algorithm>

namespace snug {
namespace {

bool is_piece_info(Value value) {
  const Graph& graph = Graph::of(value);
  const int state = graph.info(graph.storage(value)).state;
  return state >= 0 && graph.states()[state].name == kPieceInfo;
}

}  // namespace

TensorType with_extent(const TensorType& type, int axis, int64_t extent) {
  Shape shape = type.shape;
  shape[axis] = extent;
  return TensorType::ordered(shape, type.dtype, type.axes());
}

std::vector<AxisPart> same_parts(const Node& node, AxisPart part) {
  const Shape result = node.outputs[0].shape();
  std::vector<AxisPart> parts;
  for (const Value input : node.inputs) {
    const Shape shape = input.shape();
    const int axis = part.axis + static_cast<int>(std::ssize(shape) - std::ssize(result));
    const bool follows = axis >= 0 && shape[axis] == result[part.axis] && !is_piece_info(input);
    parts.push_back(follows ? AxisPart{axis, part.stretch} : AxisPart());
  }
  return parts;
}

std::vector<AxisPart> first_part(const Node& node, AxisPart part) {
  std::vector<AxisPart> parts(node.inputs.size());
  parts[0] = part;
  return parts;
}

bool cuts_samples(const Node& node, AxisPart part) {
  return part.axis == 0 && samples_of(node.outputs[0]) == Samples::leading_axis;
}

std::optional<TileRecipe> Op::tile(const Node& node, const AxisPart& part) const {
  const Traits own = traits();
  const TensorType result = type_of(node.outputs[0]);
  const bool samples = cuts_samples(node, part) && (own.samples_apart || own.rows_apart);
  if (!samples && !(own.rows_apart && part.axis != result.axes().back())) return std::nullopt;
  TileRecipe tile;
  for (const Value input : node.inputs) {
    const bool follows = samples ? samples_of(input) == Samples::leading_axis : type_of(input).rank() == result.rank();
    if (follows && input.shape()[part.axis] != result.shape[part.axis]) return std::nullopt;
    tile.inputs.push_back(follows ? part : AxisPart());
  }
  return tile;
}

std::shared_ptr<TileReader> Op::tile_reader(const Node& /*node*/, int /*input*/, int /*axis*/) const { return nullptr; }

}  // namespace snug
