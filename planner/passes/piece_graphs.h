#pragma once

#include "snug/planner/request.h"
#include "snug/runtime/ir/graph.h"

namespace snug {

/// The model over one piece of the batch, with its loss and outputs written to states.
struct Forward {
  std::shared_ptr<Graph> graph;
  std::string coupling;  // the first op that makes a split change the mathematics, or empty
};

Forward trace_forward(const Request& request, int64_t samples, bool training);

/// Appends the backward pass, which adds each trained parameter's gradient, times the loss scale, to its accumulator.
void append_backward(Graph& graph, const Request& request);

bool has_parameter_under(const Graph& graph, const std::string& prefix);

State loss_state();
State loss_scale_state(const Request& request);

}  // namespace snug
