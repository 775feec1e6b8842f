#include "snug/planner/passes/regions.h"

#include <algorithm>

namespace snug {
namespace {

// Tiling copies a region's inputs and outputs, so they must be this many times smaller than its widest tensor.
constexpr Bytes kLeastRatio = 4;
// A tile of a tensor that is narrower still would be too little work for a launch.
constexpr Bytes kNarrowest = 32;
// Each node is cloned for each tile, and the search pays for every clone.
constexpr size_t kMostNodes = 32;

bool holds_samples(Value value) { return samples_of(value) == Samples::leading_axis; }
Bytes bytes_of(Value value) { return type_of(value).bytes(); }
bool narrower(Value a, Value b) { return bytes_of(a) < bytes_of(b); }

class Finder {
 public:
  explicit Finder(const Graph& graph) : graph_(graph), readers_(graph.value_count()), tried_(graph.value_count()) {
    for (const Node& node : graph.nodes()) {
      for (const Value input : node.inputs) readers_[Graph::id(input)].push_back(static_cast<int>(free_.size()));
      free_.push_back(over_samples(node, 1) != nullptr);
    }
  }

  // Takes in the widest tensor on the border again and again, and keeps the last region that was worth tiling.
  WideRegion grow(Value seed) {
    WideRegion best;
    if (tried_[Graph::id(seed)] || !can_be_inner(seed)) return best;
    WideRegion region{.widest = bytes_of(seed)};
    for (Value next = seed; next && region.nodes.size() < kMostNodes; next = widest_on_border(region)) {
      tried_[Graph::id(next)] = true;
      region.nodes.insert(graph_.info(next).producer);
      region.nodes.insert(readers_of(next).begin(), readers_of(next).end());
      find_border(region);
      if (is_worth_tiling(region)) best = region;
    }
    for (const int node : best.nodes) free_[node] = false;
    return best;
  }

 private:
  const std::vector<int>& readers_of(Value value) const { return readers_[Graph::id(value)]; }

  bool can_be_inner(Value value) const {
    const int producer = graph_.info(value).producer;
    return producer >= 0 && free_[producer] && std::ranges::all_of(readers_of(value), [&](int i) { return free_[i]; });
  }

  void find_border(WideRegion& region) const {
    const auto outside = [&](int node) { return !region.nodes.contains(node); };
    region.inputs.clear();
    region.outputs.clear();
    for (const int index : region.nodes) {
      for (const Value input : graph_.nodes()[index].inputs) {
        if (holds_samples(input) && outside(graph_.info(input).producer) &&
            std::ranges::count(region.inputs, input) == 0) {
          region.inputs.push_back(input);
        }
      }
      for (const Value output : graph_.nodes()[index].outputs) {
        if (std::ranges::any_of(readers_of(output), outside)) region.outputs.push_back(output);
      }
    }
  }

  Value widest_on_border(const WideRegion& region) const {
    Value widest;
    for (const auto* side : {&region.inputs, &region.outputs}) {
      for (const Value value : *side) {
        if (!can_be_inner(value) || bytes_of(value) * kNarrowest < region.widest) continue;
        if (!widest || narrower(widest, value)) widest = value;
      }
    }
    return widest;
  }

  bool is_worth_tiling(const WideRegion& region) const {
    Bytes border = 0;
    for (const Value input : region.inputs) border += bytes_of(input);
    for (const Value output : region.outputs) {
      border += bytes_of(output);
      const auto too_early = [&](int node) { return node < *region.nodes.rbegin() && !region.nodes.contains(node); };
      if (std::ranges::any_of(readers_of(output), too_early)) return false;
    }
    return kLeastRatio * border <= region.widest;
  }

  const Graph& graph_;
  std::vector<std::vector<int>> readers_;  // by value
  std::vector<bool> tried_;                // by value
  std::vector<bool> free_;                 // by node: it can be tiled, and no region has it
};

}  // namespace

std::shared_ptr<const Op> over_samples(const Node& node, int64_t samples) {
  const Shape result = node.outputs[0].shape();
  if (!holds_samples(node.outputs[0])) return nullptr;
  if (auto resized = holds_samples(node.inputs[0]) ? node.op->over_samples(result[0], samples) : nullptr)
    return resized;
  if (!node.op->traits().samples_apart) return nullptr;
  // A shared operand must be the same for each sample, as a bias is.
  const auto follows = [&](Value input) {
    const Shape shape = input.shape();
    return holds_samples(input) ||
           (samples_of(input) == Samples::none && (shape.size() < result.size() || shape[0] == 1));
  };
  return std::ranges::all_of(node.inputs, follows) ? node.op : nullptr;
}

std::vector<WideRegion> find_wide_regions(const Graph& graph, Bytes least) {
  std::vector<Value> seeds;
  for (const Node& node : graph.nodes()) {
    if (holds_samples(node.outputs[0]) && bytes_of(node.outputs[0]) > least) seeds.push_back(node.outputs[0]);
  }
  std::stable_sort(seeds.rbegin(), seeds.rend(), narrower);
  Finder finder(graph);
  std::vector<WideRegion> regions;
  for (const Value seed : seeds) {
    if (WideRegion region = finder.grow(seed); !region.nodes.empty()) regions.push_back(std::move(region));
  }
  return regions;
}

}  // namespace snug
