#pragma once

#include "snug/planner/request.h"
#include "snug/runtime/ir/graph.h"

namespace snug {

/// Builds the program that commits what the micro-batches of `piece` have accumulated.
void build_update(Graph& graph, const Request& request, const Optimizer& optimizer, const Graph& piece);

}  // namespace snug
