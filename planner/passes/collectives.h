#pragma once

#include "snug/planner/request.h"
#include "snug/runtime/exec/step_plan.h"

namespace snug {

/// The collectives of a program that runs these nodes in this order. States go in buckets, which depend on the graph
/// alone, and each bucket starts as soon as its last state has been written.
std::vector<Collective> place_collectives(Phase phase, const Graph& graph, std::span<const int> nodes,
                                          std::span<const Slot> slots, const Request& request);

/// How much longer a program takes for its collectives, when it runs as its graph lists it.
double exposed_seconds(Phase phase, const Graph& graph, std::span<const Slot> slots, const Request& request);

}  // namespace snug
