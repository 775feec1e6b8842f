#pragma once

#include <optional>

#include "snug/planner/search/task_graph.h"

namespace snug::search {

/// Any order within the budget, at any cost, found by visiting every state (tasks done, tensors held). It is the last
/// resort for a tiny graph at its very limit, and gives up past 32 tasks or tensors, or a few hundred thousand states.
std::optional<Order> enumerate_until_fit(const TaskGraph& graph, int64_t budget);

}  // namespace snug::search
