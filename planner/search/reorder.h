#pragma once

#include "snug/planner/search/random.h"
#include "snug/planner/search/timeline.h"

namespace snug::search {

/// The first run that reads what `run` wrote, or `kEnd`.
Run first_reader(const Timeline& timeline, Run run);

/// The last run that wrote what `run` reads, or `kEnd`.
Run last_source(const Timeline& timeline, Run run);

/// Moves `run` to just before `before`, with up to `most_dragged` runs that must stay on their side of it. Returns
/// false, having changed nothing, when that is too few.
bool move_run(Timeline& timeline, Run run, Run before, int most_dragged = 0);

/// Every task once, in a random valid order that tends to follow a chain to its end.
Order random_order(const TaskGraph& graph, Random& random);

/// Runs late what only takes memory and early what frees some, wherever the peak does not rise.
void tidy(Timeline& timeline);

}  // namespace snug::search
