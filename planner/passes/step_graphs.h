#pragma once

#include "snug/planner/passes/cuts.h"
#include "snug/planner/request.h"
#include "snug/runtime/exec/step_plan.h"

namespace snug {

/// All of a step as ops, before any choice about memory.
struct StepGraphs {
  ByPhase<std::shared_ptr<Graph>> graphs;
  std::string coupling;  // the first op that makes a split change the mathematics, or empty
  int ranks = 1;
  Tiling tiling;
  std::vector<BatchTotal> totals;  // in the graph of `begin`
};

/// Makes the forward passes of training and of evaluation, and the sums over the whole batch that they divide by.
StepGraphs trace_step(const Model& variant, Request request, int64_t piece_samples);
/// Makes the other programs, which follow from the states that those two use.
void complete_step(StepGraphs& step, const Request& request);

/// The states that a graph's nodes read or write, in the order of their numbers.
std::vector<int> used_state_numbers(const Graph& graph);
std::vector<State> used_states(const Graph& graph);
std::vector<State> used_with_role(const Graph& graph, Role role);
/// Appends to `values` the states of these names, plus `suffix`, and types that have `role`.
void append_as(Graph& graph, const std::vector<State>& states, Role role, std::vector<Value>& values,
               const std::string& suffix = "");
/// Unless `skip` is given and not 0.
void copy_states(Graph& graph, const std::vector<State>& states, Role from, Role to, Value skip = {});

}  // namespace snug
