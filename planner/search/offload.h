#pragma once

#include "snug/planner/search/ladder.h"

namespace snug::search {

/// The way to the host, in the tasks' unit of cost. It carries one copy in each direction at once.
struct Link {
  double cost_per_byte = 0;
  double drag_per_byte = 0;  // what a copy costs the tasks that it runs beside
  double drag_per_copy = 0;
  int64_t host_bytes = 0;  // the most that may wait there
};

/// The ladder with further rungs, in which idle tensors wait on the host, and without those that they beat.
std::vector<Rung> add_offloads(const Problem& problem, std::vector<Rung> ladder, const Link& link);

}  // namespace snug::search
