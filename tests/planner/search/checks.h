#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <span>

#include "snug/planner/search/packing.h"

namespace snug::search::testing {

inline double cost_of(const Problem& problem, const Order& order) {
  double cost = 0;
  for (int task : order) cost += problem.tasks[task].cost;
  return cost;
}

inline ::testing::AssertionResult is_valid(const Problem& problem, const Order& order) {
  std::vector<int> runs(problem.tasks.size());
  std::vector<bool> written(problem.tensor_bytes.size());
  for (int number : order) {
    const Task& task = problem.tasks[number];
    if (++runs[number] > 1 && !task.repeatable) return ::testing::AssertionFailure() << number << " runs twice";
    for (int tensor : task.reads) {
      if (!written[tensor]) return ::testing::AssertionFailure() << number << " reads " << tensor << " too early";
    }
    for (int tensor : task.writes) written[tensor] = true;
  }
  if (std::count(runs.begin(), runs.end(), 0) > 0) return ::testing::AssertionFailure() << "a task never runs";
  return ::testing::AssertionSuccess();
}

inline ::testing::AssertionResult is_valid(std::span<const Buffer> buffers, const Packing& packing) {
  if (packing.offsets.size() != buffers.size()) return ::testing::AssertionFailure() << "offsets are missing";
  for (size_t a = 0; a < buffers.size(); ++a) {
    const int64_t top = packing.offsets[a] + buffers[a].bytes;
    if (packing.offsets[a] < 0 || top > packing.height) return ::testing::AssertionFailure() << a << " is outside";
    for (size_t b = 0; b < a; ++b) {
      if (std::max(buffers[a].begin, buffers[b].begin) < std::min(buffers[a].end, buffers[b].end) &&
          std::max(packing.offsets[a], packing.offsets[b]) < std::min(top, packing.offsets[b] + buffers[b].bytes)) {
        return ::testing::AssertionFailure() << a << " overlaps " << b;
      }
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace snug::search::testing
