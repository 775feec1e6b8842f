// The fuser. Every op that has a Loop starts as a group of its own, and groups are joined while that saves traffic.
#include <algorithm>
#include <bit>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "snug/planner/passes/loop_group.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"

namespace snug {
namespace {

bool are_equal(const Loop& a, const Loop& b) {
  const auto instruction = [](const Instruction& i) {
    return std::tuple(i.kind, i.arguments, std::bit_cast<uint32_t>(i.number), i.read);
  };
  const auto write = [](const Write& w) {
    return std::tie(w.type.shape, w.type.dtype, w.type.order, w.value, w.strides, w.scale);
  };
  return a.extents == b.extents && a.reads == b.reads &&
         std::ranges::equal(a.code, b.code, {}, instruction, instruction) &&
         std::ranges::equal(a.writes, b.writes, {}, write, write);
}

// A network repeats its blocks, and these then hold one op for each kernel, with all that it works out on first use.
class SharedKernels {
 public:
  Node share(Node node) {
    constexpr size_t kMostCompared = 16;
    const std::shared_ptr<const Loop> loop = node.op->loop({});
    auto& alike = recent_[{std::string(node.op->name()), loop->points()}];
    const auto known = std::ranges::find_if(alike, [&](const auto& op) { return are_equal(*op->loop({}), *loop); });
    if (known != alike.end()) {
      node.op = *known;
    } else {
      if (alike.size() == kMostCompared) alike.pop_back();
      alike.insert(alike.begin(), node.op);
    }
    return node;
  }

 private:
  std::map<std::pair<std::string, int64_t>, std::vector<std::shared_ptr<const Op>>> recent_;  // by name and size
};

std::unique_ptr<LoopGroup> boxed(std::optional<LoopGroup> group) {
  return group ? std::make_unique<LoopGroup>(std::move(*group)) : nullptr;
}

class Fuser {
 public:
  explicit Fuser(Graph& graph)
      : graph_(graph),
        nodes_(graph.nodes()),
        gone_(nodes_.size()),
        makers_(graph.value_count(), -1),
        readers_(makers_.size()) {
    groups_.reserve(nodes_.size());
    for (int i = 0; i < std::ssize(nodes_); ++i) {
      groups_.push_back(boxed(LoopGroup::of(nodes_[i])));
      if (is_view(i)) continue;
      for (const Value output : nodes_[i].outputs) makers_[Graph::id(output)] = i;
      for (const int input : inputs_of(i)) readers_[input].insert(i);
    }
  }

  void fuse() {
    const auto count = static_cast<int>(nodes_.size());
    for (bool again = true; std::exchange(again, false);) {
      for (int i = count; i-- > 0;) again |= move_into_only_reader(i);
      for (int i = 0; i < count; ++i) again |= copy_into_readers(i);
    }
    for (int i = 0; i < count; ++i) {
      for (int at = i; at >= 0;) at = join_a_neighbour(at);
    }
  }

  void write_back() {
    std::vector<int> views(makers_.size(), -1);
    for (int i = 0; i < std::ssize(nodes_); ++i) {
      if (!is_view(i)) continue;
      views[Graph::id(nodes_[i].outputs[0])] = i;
      gone_[i] = true;
    }
    std::vector<Node> nodes = graph_.take_nodes();
    // A group may have moved, so a view now stands just before its first reader.
    const auto restore = [&](const auto& self, Node node) -> void {
      for (const Value input : node.inputs) {
        if (const int view = std::exchange(views[Graph::id(input)], -1); view >= 0) self(self, std::move(nodes[view]));
      }
      graph_.restore(std::move(node));
    };
    SharedKernels kernels;
    for (int i = 0; i < std::ssize(nodes); ++i) {
      if (!gone_[i]) restore(restore, is_generated(i) ? kernels.share(groups_[i]->node()) : std::move(nodes[i]));
    }
    prune(graph_);
  }

 private:
  bool is_view(int node) const { return nodes_[node].op->traits().view; }
  bool is_generated(int node) const { return groups_[node] && !groups_[node]->own_kernel; }
  bool can_be_inlined(int node) const {
    return groups_[node] && groups_[node]->outputs.size() == 1 && !groups_[node]->loop.sum();
  }
  const std::set<int>& readers_of(Value value) const { return readers_[Graph::id(value)]; }

  std::vector<int> inputs_of(int node) const {
    std::vector<int> ids;
    for (const Value input : groups_[node] ? groups_[node]->inputs : nodes_[node].inputs)
      ids.push_back(Graph::id(graph_.storage(input)));
    return ids;
  }

  // Whether nothing runs between the two that would make it costly to hold `bytes` longer.
  bool are_near(int first, int second, Bytes bytes) const {
    constexpr int kFarthest = 256;
    if (second - first > kFarthest) return false;
    for (int i = first + 1; i < second; ++i) {
      if (gone_[i] || is_generated(i) || is_view(i) || nodes_[i].op->traits().writes_state) continue;
      if (2 * type_of(nodes_[i].outputs[0]).bytes() >= bytes) return false;
    }
    return true;
  }

  void replace(int node, std::optional<LoopGroup> group) {
    for (const int input : inputs_of(node)) readers_[input].erase(node);
    groups_[node] = boxed(std::move(group));
    gone_[node] = !groups_[node];
    if (gone_[node]) return;
    for (const int input : inputs_of(node)) readers_[input].insert(node);
    for (const Value output : groups_[node]->outputs) makers_[Graph::id(output)] = node;
  }

  // Two ops that each have a kernel of their own are tuned to follow each other.
  std::optional<LoopGroup> inlined(int maker, int reader) const {
    if (!groups_[reader] || (groups_[maker]->own_kernel && groups_[reader]->own_kernel)) return std::nullopt;
    return groups_[reader]->with_inlined(*groups_[maker]);
  }

  // The bytes that the reader reads more than before, where tensors as small as a bias count for nothing.
  Bytes growth(int reader, const LoopGroup& grown) const {
    const Bytes before = groups_[reader]->loop.bytes_read();
    const Bytes more = grown.loop.bytes_read() - before;
    return 16 * std::abs(more) <= before ? 0 : more;
  }

  bool move_into_only_reader(int maker) {
    if (!can_be_inlined(maker) || readers_of(groups_[maker]->outputs[0]).size() != 1) return false;
    const int reader = *readers_of(groups_[maker]->outputs[0]).begin();
    std::optional<LoopGroup> grown = inlined(maker, reader);
    if (!grown || (growth(reader, *grown) > 0 && !are_near(maker, reader, groups_[maker]->loop.bytes_written())))
      return false;
    replace(reader, std::move(grown));
    replace(maker, std::nullopt);
    return true;
  }

  // Working a value out again in each reader is free where that reads no more. So a gradient keeps the input of a chain
  // of ops, and none of its links.
  bool copy_into_readers(int maker) {
    if (!can_be_inlined(maker) || !groups_[maker]->is_cheap()) return false;
    const std::set<int> readers = readers_of(groups_[maker]->outputs[0]);
    std::vector<std::pair<int, LoopGroup>> willing;
    for (const int reader : readers) {
      std::optional<LoopGroup> grown = inlined(maker, reader);
      if (grown && growth(reader, *grown) <= 0) willing.emplace_back(reader, std::move(*grown));
    }
    const bool all = willing.size() == readers.size();
    if (!all) std::erase_if(willing, [&](const auto& entry) { return growth(entry.first, entry.second) == 0; });
    for (auto& [reader, grown] : willing) replace(reader, std::move(grown));
    if (all) replace(maker, std::nullopt);
    return all || !willing.empty();
  }

  // Where the two can run as one: at the first if the second's inputs are ready there, or else at the second if nothing
  // needs the first's outputs before. -1 for nowhere.
  int meeting_place(int first, int second) const {
    if (std::ranges::all_of(inputs_of(second), [&](int input) { return makers_[input] <= first; })) return first;
    const auto can_wait = [&](Value output) {
      return readers_of(output).empty() || *readers_of(output).begin() >= second;
    };
    return std::ranges::all_of(groups_[first]->outputs, can_wait) ? second : -1;
  }

  // Makes one kernel with several outputs of this group and an earlier one that writes or reads one of its large
  // inputs. Returns where that stands, or -1.
  int join_a_neighbour(int second) {
    if (!is_generated(second)) return -1;
    for (const Value shared : groups_[second]->inputs) {
      if (type_of(shared).elements() < groups_[second]->loop.points()) continue;
      std::vector<int> earlier(std::make_reverse_iterator(readers_of(shared).find(second)), readers_of(shared).rend());
      earlier.push_back(makers_[Graph::id(shared)]);
      for (const int first : earlier) {
        if (first < 0 || !are_near(first, second, type_of(shared).bytes())) continue;
        if (const int place = join(first, second, shared); place >= 0) return place;
      }
    }
    // A tiny one takes as long as its launch, so it joins the one before with nothing shared.
    constexpr int64_t kTiny = 1 << 14;
    return second > 0 && groups_[second]->loop.points() <= kTiny ? join(second - 1, second, {}) : -1;
  }

  int join(int first, int second, Value shared) {
    const int place = is_generated(first) ? meeting_place(first, second) : -1;
    std::optional<LoopGroup> both = place < 0 ? std::nullopt : groups_[first]->beside(*groups_[second], shared);
    if (!both) return -1;
    replace(first, std::nullopt);
    replace(second, std::nullopt);
    both->drop_outputs([&](Value output) { return readers_of(output).empty(); });
    replace(place, std::move(both));
    return place;
  }

  Graph& graph_;
  const std::vector<Node>& nodes_;
  std::vector<std::unique_ptr<LoopGroup>> groups_;  // by node, of which many have none
  std::vector<bool> gone_;
  std::vector<int> makers_;  // by value. Views are passed over here and in `readers_`.
  std::vector<std::set<int>> readers_;
};

}  // namespace

void generate_kernels(Graph& graph, bool fuse) {
  Fuser fuser(graph);
  if (fuse) fuser.fuse();
  fuser.write_back();
}

}  // namespace snug
