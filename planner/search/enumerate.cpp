#include "snug/planner/search/enumerate.h"

#include <algorithm>
#include <bit>
#include <unordered_set>

namespace snug::search {
namespace {

using Set = uint32_t;
constexpr size_t kSetSize = 32;
constexpr size_t kMostStates = 400'000;

Set set_of(const std::vector<int>& members) {
  Set set = 0;
  for (int member : members) set |= Set{1} << member;
  return set;
}

class Enumerator {
 public:
  Enumerator(const TaskGraph& graph, int64_t budget) : graph_(graph), budget_(budget) {}

  std::optional<Order> run() {
    reach({});
    for (int index = 0; index < std::ssize(states_) && states_.size() < kMostStates; ++index) {
      const State state = states_[index];
      if (std::popcount(state.done) == graph_.size()) return path_to(index);
      for (Set rest = state.held; rest != 0; rest &= rest - 1) {
        reach({state.done, state.held & ~(Set{1} << std::countr_zero(rest)), index, -1});
      }
      for (int task = 0; task < graph_.size(); ++task) run_task(task, state, index);
    }
    return std::nullopt;
  }

 private:
  struct State {
    Set done = 0;
    Set held = 0;
    int parent = -1;
    int task = -1;  // that led here; -1 when a tensor was dropped
  };

  void reach(const State& state) {
    if (seen_.insert(uint64_t{state.done} << kSetSize | state.held).second) states_.push_back(state);
  }

  /// Once for each choice of the overwritable inputs that die here.
  void run_task(int task, const State& state, int index) {
    const Node& node = graph_.nodes[task];
    const Set done = state.done | Set{1} << task;
    if ((set_of(node.reads) & ~state.held) != 0 || (done == state.done && !node.repeatable)) return;
    const Set held = state.held | set_of(node.writes);
    int64_t bytes = node.scratch_bytes;
    for (Set rest = held; rest != 0; rest &= rest - 1) bytes += graph_.bytes[std::countr_zero(rest)];
    Set overwritable = 0;
    for (const Overwrite& pair : node.overwrites) overwritable |= Set{1} << pair.read;
    for (Set dying = overwritable;; dying = (dying - 1) & overwritable) {
      int64_t shared = 0;
      choose_overwrites(
          node.overwrites, [&](int tensor) { return (dying >> tensor & 1) != 0; },
          [&](const Overwrite& pair) { shared += graph_.bytes[pair.read]; });
      if (bytes - shared <= budget_) reach({done, held & ~dying, index, task});
      if (dying == 0) break;
    }
  }

  Order path_to(int index) const {
    Order order;
    for (; index >= 0; index = states_[index].parent) {
      if (states_[index].task >= 0) order.push_back(states_[index].task);
    }
    std::reverse(order.begin(), order.end());
    return order;
  }

  const TaskGraph& graph_;
  int64_t budget_;
  std::vector<State> states_;  // also the queue
  std::unordered_set<uint64_t> seen_;
};

}  // namespace

std::optional<Order> enumerate_until_fit(const TaskGraph& graph, int64_t budget) {
  if (graph.nodes.size() > kSetSize || graph.bytes.size() > kSetSize) return std::nullopt;
  return Enumerator(graph, budget).run();
}

}  // namespace snug::search
