#pragma once

#include "snug/planner/search/random.h"
#include "snug/planner/search/timeline.h"

namespace snug::search {

/// Tries several ways to bring the timeline under the budget, with about this much work, and stops at the first that
/// succeeds. When none does, it leaves the order with the lowest peak that it met.
bool fit_budget(Timeline& timeline, Random& random, int64_t budget, int64_t work);

/// Lowers the peak as far as it can without adding a repeat.
void lower_by_reordering(Timeline& timeline, Random& random, int64_t work);

}  // namespace snug::search
