#pragma once

#include <span>

#include "snug/planner/search/problem.h"

namespace snug::search {

/// The buffers that one step of an order touches, parallel to its task's lists.
struct StepBuffers {
  std::vector<int> reads;
  std::vector<int> writes;
  int scratch = -1;  // -1 when the task needs none
};

/// The buffers that an offloaded copy leaves and returns to.
struct Move {
  int from = 0;
  int to = 0;
};

struct Lifetimes {
  std::vector<Buffer> buffers;  // a chain of in-place tasks shares one
  std::vector<StepBuffers> steps;
  std::vector<Move> moves;  // by offload
  int64_t peak_bytes = 0;
  int peak_step = 0;
};

/// Gives every copy of every tensor a buffer, in place wherever the task allows it.
Lifetimes trace_lifetimes(const Problem& problem, const Order& order, std::span<const Offload> offloads = {});

}  // namespace snug::search
