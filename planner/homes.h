#pragma once

#include "snug/planner/variant.h"

namespace snug {

/// The placings of the states that are worth a search: first all in the arena, and then with more and more on the host,
/// up to its limit. Those that would cross the link least go first.
std::vector<Slots> list_homes(const Slots& resident, const Variants& variants, const Request& request);

}  // namespace snug
