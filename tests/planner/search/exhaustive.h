#pragma once

#include <functional>
#include <optional>
#include <queue>
#include <unordered_set>

#include "snug/planner/search/problem.h"

namespace snug::search::testing {

/// The memory while `task` runs beside the tensors in the mask `live`, of which those in `dying` are read no more.
inline int64_t bytes_during(const Problem& problem, const Task& task, uint32_t live, uint32_t dying) {
  int64_t total = task.scratch_bytes;
  for (int tensor : task.writes) live |= 1U << tensor;
  for (size_t tensor = 0; tensor < problem.tensor_bytes.size(); ++tensor) {
    total += (live >> tensor & 1) * problem.tensor_bytes[tensor];
  }
  uint32_t placed = 0;
  for (const Overwrite& pair : task.overwrites) {
    const int read = task.reads[pair.read];
    if ((dying >> read & 1) == 0 || (placed >> pair.write & 1) != 0) continue;
    dying &= ~(1U << read);
    placed |= 1U << pair.write;
    total -= problem.tensor_bytes[read];
  }
  return total;
}

/// The least cost of any order within the budget: a shortest path over (tasks done, tensors held). Up to 32 of each.
inline std::optional<double> least_cost(const Problem& problem, int64_t budget) {
  using State = std::pair<double, uint64_t>;  // the cost of the repeats so far; done << 32 | live
  std::priority_queue<State, std::vector<State>, std::greater<>> open;
  std::unordered_set<uint64_t> settled;
  const auto reach = [&](double cost, uint64_t done, uint32_t live) {
    if (!settled.contains(done << 32 | live)) open.emplace(cost, done << 32 | live);
  };
  for (reach(0, 0, 0); !open.empty();) {
    const State state = open.top();
    open.pop();
    if (!settled.insert(state.second).second) continue;
    const uint64_t done = state.second >> 32;
    const auto live = static_cast<uint32_t>(state.second);
    if (done + 1 == uint64_t{1} << problem.tasks.size()) {
      double cost = state.first;
      for (const Task& task : problem.tasks) cost += task.cost;
      return cost;
    }
    for (uint32_t rest = live; rest != 0; rest &= rest - 1) reach(state.first, done, live & ~(rest & -rest));
    for (size_t number = 0; number < problem.tasks.size(); ++number) {
      const Task& task = problem.tasks[number];
      const bool again = (done >> number & 1) != 0;
      uint32_t reads = 0;
      uint32_t writes = 0;
      uint32_t overwritable = 0;
      for (int tensor : task.reads) reads |= 1U << tensor;
      for (int tensor : task.writes) writes |= 1U << tensor;
      for (const Overwrite& pair : task.overwrites) overwritable |= 1U << task.reads[pair.read];
      if ((reads & ~live) != 0 || (again && !task.repeatable)) continue;
      for (uint32_t dying = overwritable;; dying = (dying - 1) & overwritable) {
        if (bytes_during(problem, task, live, dying) <= budget) {
          reach(state.first + (again ? task.cost : 0), done | uint64_t{1} << number, (live & ~dying) | writes);
        }
        if (dying == 0) break;
      }
    }
  }
  return std::nullopt;
}

}  // namespace snug::search::testing
