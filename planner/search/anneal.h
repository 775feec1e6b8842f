#pragma once

#include "snug/planner/search/random.h"
#include "snug/planner/search/timeline.h"

namespace snug::search {

struct AnnealOptions {
  int64_t budget = 0;
  int64_t work = 0;
  bool may_repeat = true;
  double heat = 1;  // scales the first temperature
};

/// Simulated annealing on cost plus a price for each byte over the budget at each step. It moves runs, and adds and
/// erases repeats. Leaves the cheapest order that fits; failing that, the one with the lowest peak.
void anneal(Timeline& timeline, Random& random, const AnnealOptions& options);

}  // namespace snug::search
