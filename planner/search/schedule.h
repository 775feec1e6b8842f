#pragma once

#include <optional>

#include "snug/planner/search/problem.h"

namespace snug::search {

/// The cheapest order found whose peak is within the budget, or nothing. An effort of 1 takes about a second for a few
/// hundred tasks. Unlike the ladder, it does not promise that a larger budget is never slower.
std::optional<Order> schedule(const Problem& problem, int64_t budget, double effort = 1);

}  // namespace snug::search
