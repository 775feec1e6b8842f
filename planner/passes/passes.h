#pragma once

#include <span>
#include <vector>

#include "snug/planner/passes/step_graphs.h"

namespace snug {

/// The first pass, and the only one that calls the model. It gives the graphs of each of the model's variants.
std::vector<StepGraphs> trace_steps(const Request& request, int64_t piece_samples);

/// Runs the other passes, on any thread. With SNUG_DUMP_PASSES set to a folder, each pass that changes a graph writes
/// it there.
void compile_steps(std::span<StepGraphs> steps, const Request& request, int64_t piece_samples);

}  // namespace snug
