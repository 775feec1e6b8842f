#pragma once

#include <vector>

#include "snug/planner/passes/step_graphs.h"

namespace snug {

/// Runs every pass, and gives the graphs of each of the model's variants. With SNUG_DUMP_PASSES set to a folder, each
/// pass that changes a graph writes it there.
std::vector<StepGraphs> compile_step(const Request& request, int64_t piece_samples);

}  // namespace snug
