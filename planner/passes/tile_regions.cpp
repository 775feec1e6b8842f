#include <algorithm>
#include <map>

#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/move/concat.h"
#include "snug/ops/move/reshape.h"
#include "snug/planner/passes/regions.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/runtime/arithmetic.h"
#include "snug/runtime/exec/step_plan.h"

namespace snug {
namespace {

constexpr int64_t kMostTiles = 32;

using ValueMap = std::map<int, Value>;  // by id

Value mapped(const ValueMap& values, Value value) {
  const auto found = values.find(Graph::id(value));
  return found == values.end() ? value : found->second;
}

// Adds the region's nodes once for each tile, and notes in `replaced` what now stands for its outputs.
void emit_tiles(Graph& graph, const std::vector<Node>& nodes, const WideRegion& region, Bytes tile_bytes,
                ValueMap& replaced) {
  const int64_t samples = graph.settings.samples;
  const int64_t most = std::max(tile_bytes / (region.widest / samples), ceil_div(samples, kMostTiles));
  const std::string& scope = nodes[*region.nodes.rbegin()].scope;

  // The tiles' gradients meet at these views before any other joins them, so that `merge_sections` sees them all.
  std::vector<Value> wholes;
  wholes.reserve(region.inputs.size());
  for (const Value input : region.inputs)
    wholes.push_back(emit(View(type_of(input)), {mapped(replaced, input)}, scope));
  // Each tile narrows its own copy of 16-bit weights, so that their gradients add up in FP32.
  ValueMap widened;
  const auto shared = [&](Value value, const std::string& reader) {
    if (!is_half(value.dtype()) || !graph.settings.training) return value;
    Value& wide = widened[Graph::id(value)];
    if (!wide) wide = emit_cast(value, DType::f32, reader);
    return emit_cast(wide, value.dtype(), reader);
  };

  std::vector<std::vector<Value>> parts(region.outputs.size());
  Stretch tile;
  for (const int64_t count : split_batch(samples, most)) {
    tile = {tile.end(), count};
    ValueMap own;
    for (size_t i = 0; i < wholes.size(); ++i) {
      own[Graph::id(region.inputs[i])] = emit(Section(0, tile), {wholes[i]}, scope);
    }
    for (const int index : region.nodes) {
      const Node& node = nodes[index];
      std::vector<Value> inputs = node.inputs;
      for (Value& input : inputs) {
        input = samples_of(input) == Samples::leading_axis ? own.at(Graph::id(input)) : shared(input, node.scope);
      }
      const std::vector<Value> outputs = graph.add(over_samples(node, count), inputs, node.scope);
      for (size_t i = 0; i < outputs.size(); ++i)
        own[Graph::id(node.outputs[i])] = in_order(outputs[i], type_of(node.outputs[i]).axes(), node.scope);
    }
    for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(own.at(Graph::id(region.outputs[i])));
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    const Value whole = emit(end_to_end(types_of(parts[i]), 0), parts[i], scope);
    replaced[Graph::id(region.outputs[i])] = in_order(whole, type_of(region.outputs[i]).axes(), scope);
  }
}

}  // namespace

void tile_regions(Graph& graph, Bytes tile_bytes) {
  if (tile_bytes <= 0 || graph.settings.samples == 1) return;
  const std::vector<WideRegion> regions = find_wide_regions(graph, tile_bytes);
  const std::vector<Node> nodes = graph.take_nodes();
  ValueMap replaced;
  for (int index = 0; index < std::ssize(nodes); ++index) {
    const auto region = std::ranges::find_if(regions, [&](const WideRegion& r) { return r.nodes.contains(index); });
    if (region == regions.end()) {
      Node node = nodes[index];
      for (Value& input : node.inputs) input = mapped(replaced, input);
      graph.restore(std::move(node));
    } else if (index == *region->nodes.rbegin()) {
      emit_tiles(graph, nodes, *region, tile_bytes, replaced);
    }
  }
}

}  // namespace snug
