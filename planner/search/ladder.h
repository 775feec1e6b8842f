#pragma once

#include "snug/planner/search/problem.h"

namespace snug::search {

struct Rung {
  Order order;
  int64_t peak_bytes = 0;  // as `trace_lifetimes` counts it
  double cost = 0;
};

/// The trade of memory against time: peaks strictly fall and costs never do. The first rung repeats nothing, and the
/// last is the least memory found. It depends on no budget, so a larger budget can never get a slower order.
std::vector<Rung> build_ladder(const Problem& problem);

}  // namespace snug::search
