// Finds the nodes around a wide tensor that can run a few samples or tokens at a time.
#include <algorithm>
#include <bit>
#include <map>

#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/move/concat.h"
#include "snug/planner/passes/cuts.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/runtime/arithmetic.h"

namespace snug {
namespace {

// Tiling copies a region's inputs and outputs, so they must be this many times smaller than what it holds inside.
constexpr Bytes kLeastRatio = 4;
// A tile of a tensor that is narrower still would be too little work for a launch.
constexpr Bytes kNarrowest = 32;
// Each node is cloned for each tile, and the search pays for every clone.
constexpr size_t kMostNodes = 48;
constexpr int64_t kMostSampleTiles = 32;
constexpr int64_t kLongSequence = 1024;

bool holds_samples(Value value) { return samples_of(value) == Samples::leading_axis; }
Bytes bytes_of(Value value) { return type_of(value).bytes(); }
bool narrower(Value a, Value b) { return bytes_of(a) < bytes_of(b); }

struct WideRegion {
  Value seed;
  int axis = 0;               // of the seed
  std::map<int, Cut> cuts;    // by node
  std::map<int, int> axes;    // by value
  std::vector<Value> border;  // the inputs and outputs that hold samples
  Bytes border_bytes = 0;
  Bytes inner_bytes = 0;
  Bytes shared_bytes = 0;  // what a tile moves of the largest weight, or to and from its FP32 gradient
  int products = 0;

  bool is_narrow() const { return kLeastRatio * border_bytes <= bytes_of(seed); }
};

class Finder {
 public:
  Finder(const Graph& graph, Bytes tile_bytes)
      : graph_(graph),
        tile_bytes_(tile_bytes),
        readers_(reading_nodes(graph)),
        tried_(graph.value_count()),
        cuts_(graph.nodes().size()) {}

  void grow_from(Value seed) {
    if (tried_[Graph::id(seed)]) return;
    const TensorType type = type_of(seed);
    std::optional<WideRegion> region = type.rank() == 3 ? grow(seed, type.axes()[1]) : std::nullopt;
    if (!region) region = grow(seed, 0);
    if (!region) return;
    const int64_t tiles = tiles_of(*region);
    for (const auto& [node, cut] : region->cuts) cuts_[node] = {cut.axis, cut.reader, tiles, Graph::id(seed)};
  }

  const std::vector<Cut>& cuts() const { return cuts_; }

 private:
  // Takes in the widest tensor on the border again and again. Of the regions that are worth tiling it keeps the last,
  // and along tokens, where every layer may have one, the first with the least border.
  std::optional<WideRegion> grow(Value seed, int axis) {
    std::optional<WideRegion> best;
    WideRegion region{.seed = seed, .axis = axis, .axes = {{Graph::id(seed), axis}}, .border = {seed}};
    while (region.cuts.size() < kMostNodes && take_in_widest(region)) {
      measure(region);
      if (is_worth_tiling(region) && (!best || axis == 0 || region.border_bytes < best->border_bytes)) best = region;
    }
    return best;
  }

  bool take_in_widest(WideRegion& region) {
    std::stable_sort(region.border.rbegin(), region.border.rend(), narrower);
    return std::ranges::any_of(region.border, [&](Value value) {
      return bytes_of(value) * kNarrowest >= bytes_of(region.seed) && take_in(region, value);
    });
  }

  // Adds its maker and all its readers, if each can take it in tiles.
  bool take_in(WideRegion& region, Value value) {
    const int id = Graph::id(value);
    const int producer = graph_.info(value).producer;
    if (producer < 0 || !region.axes.contains(id) || graph_.nodes()[producer].outputs[0] != value) return false;
    const int axis = region.axes[id];
    std::map<int, Cut> more{{producer, {axis}}};
    if (input_axes(graph_.nodes()[producer], {axis}).empty()) return false;
    for (const int reader : readers_[id]) more[reader] = cut_following(graph_.nodes()[reader], value, axis);
    if (std::ranges::any_of(more, [&](const auto& entry) { return !entry.second || cuts_[entry.first]; })) return false;

    tried_[id] = true;
    for (const auto& [index, cut] : more) {
      if (!region.cuts.emplace(index, cut).second) continue;
      const Node& node = graph_.nodes()[index];
      const std::vector<int> axes = input_axes(node, cut);
      for (size_t i = 0; i < axes.size(); ++i) {
        if (axes[i] >= 0) region.axes.emplace(Graph::id(node.inputs[i]), axes[i]);
      }
      if (cut.reader < 0) region.axes.emplace(Graph::id(node.outputs[0]), cut.axis);
    }
    return true;
  }

  void measure(WideRegion& region) const {
    const auto outside = [&](int node) { return !region.cuts.contains(node); };
    region = {region.seed, region.axis, std::move(region.cuts), std::move(region.axes)};
    for (const auto& [index, cut] : region.cuts) {
      const Node& node = graph_.nodes()[index];
      for (const Value input : node.inputs) {
        if (!outside(graph_.info(input).producer) || std::ranges::count(region.border, input) > 0) continue;
        if (holds_samples(input)) {
          region.border.push_back(input);
        } else if (node.op->flops() > 0) {
          const Value master = cast_source(input);
          region.shared_bytes = std::max(region.shared_bytes, master ? 2 * bytes_of(master) : bytes_of(input));
        }
      }
      region.products += node.op->flops() > 0 ? 1 : 0;
      if (cut.reader >= 0) continue;
      const std::vector<int>& readers = readers_[Graph::id(node.outputs[0])];
      if (std::ranges::any_of(readers, outside)) {
        region.border.push_back(node.outputs[0]);
      } else if (!node.op->traits().view) {
        region.inner_bytes += bytes_of(node.outputs[0]);
      }
    }
    for (const Value value : region.border) region.border_bytes += bytes_of(value);
  }

  // Whether one of its nodes needs a value that an outside node makes from all tiles.
  bool waits_for_itself(const WideRegion& region) const {
    const int first = region.cuts.begin()->first;
    std::vector<bool> late(region.cuts.rbegin()->first + 1 - first);
    for (int index = first; index < first + std::ssize(late); ++index) {
      const auto cut = region.cuts.find(index);
      for (const Value input : graph_.nodes()[index].inputs) {
        const int maker = graph_.info(input).producer;
        const bool reads_late = maker >= first && late[maker - first];
        if (reads_late && cut != region.cuts.end()) return true;
        if (reads_late || (region.cuts.contains(maker) && (cut == region.cuts.end() || cut->second.reader >= 0)))
          late[index - first] = true;
      }
    }
    return false;
  }

  // An MLP is only a few times as wide as its border, so the copies cost it a few percent. That pays where
  // micro-batches cannot help, or where many long sequences run at once.
  bool is_worth_tiling(const WideRegion& region) const {
    if (waits_for_itself(region)) return false;
    const Bytes widest = bytes_of(region.seed);
    const bool pressing = widest / region.seed.shape()[0] > tile_bytes_ ||
                          (widest >= kLeastRatio * tile_bytes_ && region.seed.shape()[region.axis] >= kLongSequence);
    return region.is_narrow() || (region.axis > 0 && pressing && region.products > 1 && widest >= region.border_bytes &&
                                  region.inner_bytes >= (kLeastRatio - 1) * region.border_bytes);
  }

  int64_t tiles_of(const WideRegion& region) const {
    const Bytes widest = bytes_of(region.seed);
    const int64_t extent = region.seed.shape()[region.axis];
    if (region.axis == 0)
      return ceil_div(extent, std::max(tile_bytes_ / (widest / extent), ceil_div(extent, kMostSampleTiles)));
    // Each tile reads the weights and adds to their gradient, and the border is in memory anyway.
    const Bytes tile = std::max({tile_bytes_, region.shared_bytes / 2, region.border_bytes / 2});
    // A power of two gives the usual lengths equal tiles, which share their kernels.
    return std::clamp<int64_t>(std::bit_ceil<uint64_t>(ceil_div(widest, tile)), 2, Concat::kMostParts);
  }

  const Graph& graph_;
  Bytes tile_bytes_;
  std::vector<std::vector<int>> readers_;
  std::vector<bool> tried_;  // by value
  std::vector<Cut> cuts_;
};

}  // namespace

void tile_regions(Graph& graph, Bytes tile_bytes, Tiling& tiling) {
  std::vector<Value> seeds;
  for (const Node& node : graph.nodes()) {
    const Value output = node.outputs[0];
    if (holds_samples(output) && bytes_of(output) > tile_bytes) seeds.push_back(output);
  }
  std::stable_sort(seeds.rbegin(), seeds.rend(), narrower);
  Finder finder(graph, tile_bytes);
  for (const Value seed : seeds) finder.grow_from(seed);
  cut_graph(graph, finder.cuts(), tiling);
}

}  // namespace snug
