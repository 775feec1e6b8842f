// Cut nodes run in stages. A stage lasts until a node needs a result of all tiles, such as a sum, and runs one tile
// after the other, each with its halo. What outlives a stage stays in pieces.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "snug/ops/elementwise/elementwise.h"
#include "snug/planner/passes/cuts.h"
#include "snug/planner/passes/pieces.h"
#include "snug/planner/passes/rewriting.h"

namespace snug {
namespace {

// One tile's use of 16-bit weights. Its gradient is widened, so that those of all tiles add up in FP32.
class SharedWeights final : public Op {
 public:
  std::string_view name() const override { return "view"; }
  std::vector<TensorType> infer(Types inputs) const override { return {inputs[0]}; }
  Traits traits() const override { return {.view = true, .any_order = true, .wide_gradient = true}; }
  void gradient(Backprop& step) const override { step.set(0, emit_cast(step.gradient(), DType::f32, step.scope())); }
  void run_cpu(const Call& /*call*/) const override {}
};

struct Member {
  Node node;
  Cut cut;
  bool outlives = false;  // its output is read outside the stage
  std::shared_ptr<TileReader> reader;
};

class Stage {
 public:
  Stage(std::vector<Member> members, Pieces& pieces) : members_(std::move(members)), pieces_(pieces) {
    for (const Member& member : members_) {
      count_ = std::max(count_, member.cut.tiles);
      made_.insert(Graph::id(member.node.outputs[0]));
    }
  }

  /// Returns the most tiles that a node was cut into.
  int64_t emit_tiles() {
    std::vector<Demand> demands;
    demands.reserve(count_);
    for (int64_t index = 0; index < count_; ++index) demands.push_back(demand_of(index));
    int64_t most = 1;
    for (Member& member : members_) {
      prepare(member, demands);
      most = std::max(most, std::min(count_, extent_of(member)));
    }
    for (int64_t index = 0; index < count_; ++index) emit_tile(index, demands[index]);
    for (const Member& member : members_) {
      const std::vector<Value> results = member.reader ? member.reader->finish() : std::vector<Value>();
      for (size_t i = 0; i < results.size(); ++i)
        pieces_.replace(member.node.outputs[i], like(results[i], member.node.outputs[i], member.node));
    }
    return most;
  }

 private:
  using Key = std::pair<int, int>;  // a value and an axis

  // What one tile needs.
  struct Demand {
    std::map<Key, Stretch> stretches;
    std::vector<std::optional<TileRecipe>> tiles;  // by member

    void include(Value value, int axis, Stretch more) {
      if (axis < 0 || more.count == 0) return;
      Stretch& hull = stretches.try_emplace({Graph::id(value), axis}, more).first->second;
      const int64_t first = std::min(hull.first, more.first);
      hull = {first, std::max(hull.end(), more.end()) - first};
    }
  };

  static Value cut_value(const Member& m) { return m.cut.reader < 0 ? m.node.outputs[0] : m.node.inputs[m.cut.reader]; }
  static int64_t extent_of(const Member& member) { return cut_value(member).shape()[member.cut.axis]; }
  static Value like(Value x, Value old, const Node& node) { return in_order(x, type_of(old).axes(), node.scope); }

  Demand demand_of(int64_t index) const {
    Demand demand{.tiles = std::vector<std::optional<TileRecipe>>(members_.size())};
    for (size_t i = members_.size(); i-- > 0;) {
      const auto& [node, cut, outlives, reader] = members_[i];
      if (outlives || cut.reader >= 0)
        demand.include(cut_value(members_[i]), cut.axis, share_of(extent_of(members_[i]), index, count_));
      const auto wanted = demand.stretches.find({Graph::id(node.outputs[0]), cut.axis});
      if (cut.reader >= 0 || wanted == demand.stretches.end()) continue;
      const TileRecipe& tile = demand.tiles[i].emplace(node.op->tile(node, {cut.axis, wanted->second}).value());
      for (size_t k = 0; k < node.inputs.size(); ++k)
        demand.include(node.inputs[k], tile.inputs[k].axis, tile.inputs[k].stretch);
    }
    return demand;
  }

  void prepare(Member& member, const std::vector<Demand>& demands) {
    const std::vector<int> axes = input_axes(member.node, member.cut);
    Node node = member.node;
    for (size_t k = 0; k < axes.size(); ++k) {
      const Key key{Graph::id(node.inputs[k]), axes[k]};
      if (axes[k] < 0) node.inputs[k] = pieces_.whole(node.inputs[k]);
      if (axes[k] < 0 || made_.contains(key.first) || !prepared_.insert(key).second) continue;
      bool overlaps = false;
      int64_t end = 0;
      for (const Demand& demand : demands) {
        const auto own = demand.stretches.find(key);
        if (own != demand.stretches.end()) overlaps |= own->second.first < std::exchange(end, own->second.end());
      }
      pieces_.prepare(node.inputs[k], axes[k], overlaps, count_, node.scope);
    }
    if (member.cut.reader >= 0) member.reader = node.op->tile_reader(node, member.cut.reader, member.cut.axis);
  }

  void emit_tile(int64_t index, const Demand& demand) {
    std::map<Key, Piece> held;
    const auto take = [&](Value value, const AxisPart& part, const Node& node) {
      if (part.whole()) return shared(value, node);
      const Key key{Graph::id(value), part.axis};
      const Stretch hull = demand.stretches.at(key);
      if (!held.contains(key)) held[key] = {hull, pieces_.stretch(value, part.axis, hull, node.scope)};
      return held[key].section(part.axis, part.stretch, node.scope);
    };
    for (size_t i = 0; i < members_.size(); ++i) {
      const Member& member = members_[i];
      const Node& node = member.node;
      const AxisPart own{member.cut.axis, share_of(extent_of(member), index, count_)};
      if (member.reader && own.stretch.count > 0) member.reader->take(take(cut_value(member), own, node), own.stretch);
      const std::optional<TileRecipe>& tile = demand.tiles[i];
      if (!tile) continue;
      std::vector<Value> inputs;
      for (size_t k = 0; k < node.inputs.size(); ++k) {
        if (tile->inputs[k].whole() || tile->inputs[k].stretch.count > 0)
          inputs.push_back(take(node.inputs[k], tile->inputs[k], node));
      }
      const Value output = node.outputs[0];
      const Key key{Graph::id(output), own.axis};
      const Value result = Graph::of(output).add(tile->op ? tile->op : node.op, inputs, node.scope)[0];
      held[key] = {tile->made.value_or(demand.stretches.at(key)), like(result, output, node)};
      if (member.outlives && own.stretch.count > 0)
        pieces_.append(output, own.axis, {own.stretch, take(output, own, node)});
    }
  }

  Value shared(Value value, const Node& reader) {
    const Value whole = pieces_.whole(value);
    const bool widens = is_half(whole.dtype()) && samples_of(whole) == Samples::none && count_ > 1;
    return widens ? emit(SharedWeights(), {whole}, reader.scope) : whole;
  }

  std::vector<Member> members_;
  Pieces& pieces_;
  int64_t count_ = 1;
  std::set<int> made_;
  std::set<Key> prepared_;
};

class Stager {
 public:
  Stager(Graph& graph, Tiling& tiling) : graph_(graph), tiling_(tiling), readers_(count_readers(graph)) {}

  void add(Node node, const Cut& cut) {
    const auto is_late = [&](Value input) { return late_.contains(Graph::id(input)); };
    const auto is_open = [&](Value input) { return open_.contains(Graph::id(input)); };
    if (!cut) {
      if (std::ranges::none_of(node.inputs, is_late) && std::ranges::none_of(node.inputs, is_open))
        return keep(std::move(node));
      for (const Value output : node.outputs) late_.insert(Graph::id(output));
      waiting_.push_back(std::move(node));
      return;
    }
    const std::vector<int> axes = input_axes(node, cut);
    bool joins = !members_.empty() && members_[0].cut.group == cut.group && std::ranges::none_of(node.inputs, is_late);
    for (size_t k = 0; k < axes.size(); ++k)
      joins = joins && (!is_open(node.inputs[k]) || open_.at(Graph::id(node.inputs[k])) == axes[k]);
    if (!joins) close();
    for (const Value input : node.inputs) readers_[Graph::id(input)] -= is_open(input) ? 1 : 0;
    if (cut.reader < 0) open_[Graph::id(node.outputs[0])] = cut.axis;
    for (const Value output : cut.reader < 0 ? std::vector<Value>() : node.outputs) late_.insert(Graph::id(output));
    members_.push_back({std::move(node), cut});
  }

  void close() {
    for (Member& member : members_)
      member.outlives = member.cut.reader < 0 && readers_[Graph::id(member.node.outputs[0])] > 0;
    const int64_t tiles = Stage(std::exchange(members_, {}), pieces_).emit_tiles();
    tiling_.tiles = std::max(tiling_.tiles, tiles);
    for (Node& node : std::exchange(waiting_, {})) keep(std::move(node));
    open_.clear();
    late_.clear();
  }

 private:
  void keep(Node node) {
    for (Value& input : node.inputs) input = pieces_.whole(input);
    graph_.restore(std::move(node));
  }

  Graph& graph_;
  Tiling& tiling_;
  Pieces pieces_;
  std::vector<int> readers_;  // by value, but for those in its own stage
  std::vector<Member> members_;
  std::map<int, int> open_;    // the axis of each value that the members make in tiles
  std::vector<Node> waiting_;  // for the stage to end
  std::set<int> late_;         // the values that exist only then
};

}  // namespace

void cut_graph(Graph& graph, const std::vector<Cut>& cuts, Tiling& tiling) {
  std::map<int, size_t> last_of_group;
  for (size_t i = 0; i < cuts.size(); ++i) {
    if (cuts[i]) last_of_group[cuts[i].group] = i;
  }
  if (last_of_group.empty()) return;
  Stager stager(graph, tiling);
  std::vector<Node> nodes = graph.take_nodes();
  for (size_t i = 0; i < nodes.size(); ++i) {
    stager.add(std::move(nodes[i]), cuts[i]);
    if (cuts[i] && last_of_group[cuts[i].group] == i) stager.close();
  }
  prune(graph);
}

}  // namespace snug
