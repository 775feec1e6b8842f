#pragma once

#include "snug/planner/request.h"
#include "snug/runtime/exec/step_plan.h"

namespace snug {

/// All of a step as ops, before any choice about memory.
struct StepGraphs {
  ByPhase<std::shared_ptr<Graph>> graphs;
  std::string coupling;  // the first op that makes a split change the mathematics, or empty
  int ranks = 1;
};

StepGraphs build_step_graphs(const Request& request, int64_t piece_samples);

/// The states that a graph's nodes read or write.
std::vector<State> used_states(const Graph& graph);

}  // namespace snug
