#pragma once

#include <cstddef>

#include "snug/planner/search/problem.h"

namespace snug::search {

/// A task as the search reads it.
struct Node {
  int64_t cost = 0;  // whole units, so sums are exact; at least 1, so no repeat is free
  int64_t scratch_bytes = 0;
  int64_t written_bytes = 0;
  std::vector<int> reads;  // each tensor once
  std::vector<int> writes;
  std::vector<Overwrite> overwrites;  // by tensor number
  bool repeatable = true;
};

/// A checked problem with the indexes that the search needs.
struct TaskGraph {
  /// Throws `std::invalid_argument` for a problem that breaks the rules in problem.h.
  /// With a cost for each byte, every task also gets a fetch.
  explicit TaskGraph(const Problem& problem, double fetch_cost_per_byte = 0);

  int size() const { return tasks; }
  bool has_fetches() const { return std::ssize(nodes) > tasks; }
  int fetch_of(int task) const { return tasks + task; }
  int task_of(int node) const { return node < tasks ? node : node - tasks; }
  Order given_order() const;

  int tasks = 0;
  /// The tasks, and then their fetches. A fetch brings the outputs of an earlier run back from the host, so it is a
  /// repeat that reads nothing.
  std::vector<Node> nodes;
  std::vector<int64_t> bytes;      // by tensor
  std::vector<int> writer;         // by tensor
  std::vector<int> largest_first;  // the tensors that are read, and take more memory than a repeat would
  int64_t base_cost = 0;           // of running every task once
  int64_t least_peak = 0;          // what the hungriest task needs by itself
};

/// Calls `take(overwrite)` for those that apply, given which reads die at the task.
template <class Dies, class Take>
void choose_overwrites(const std::vector<Overwrite>& overwrites, Dies dies, Take take) {
  constexpr size_t kMostConsidered = 64;
  uint64_t taken = 0;
  for (size_t i = 0; i < overwrites.size() && i < kMostConsidered; ++i) {
    bool open = true;
    for (size_t j = 0; j < i && open; ++j) {
      const bool shares = overwrites[j].read == overwrites[i].read || overwrites[j].write == overwrites[i].write;
      open = !shares || (taken >> j & 1) == 0;
    }
    if (!open || !dies(overwrites[i].read)) continue;
    taken |= uint64_t{1} << i;
    take(overwrites[i]);
  }
}

}  // namespace snug::search
