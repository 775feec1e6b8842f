#pragma once

#include "snug/planner/request.h"
#include "snug/runtime/ir/graph.h"

// The planner calls a model once for each size of micro-batch, and the budget picks among the results. So they must all
// be one model.
namespace snug {

/// One call of a model, before any pass.
struct Trace {
  std::unique_ptr<Graph> graph;
  ModelResult result;
};
Trace trace_plainly(const Model& variant, const Request& request, int64_t samples, bool training);
/// For a size that the user did not ask for, and that the model need not take.
std::optional<Trace> try_to_trace(const Model& variant, const Request& request, int64_t samples, bool training);

/// Throws InputError if the model differs from call to call, or if a number in it follows the batch's size. Otherwise
/// it names the first op or tensor that is another at one of these sizes, which like batch norm forbids a split.
std::string compare_traces(const Request& request, std::span<const int64_t> micro_batches);

}  // namespace snug
