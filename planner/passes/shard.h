#pragma once

#include "snug/planner/passes/step_graphs.h"

namespace snug {

/// Has each rank update only its own shard of every large parameter, and keep the optimizer's state for that alone.
/// Where all variants read a parameter only through a cast, the ranks gather a copy in that type, and each keeps just
/// its shard in FP32. Any other parameter stays whole, and is updated and gathered in place.
void shard_parameters(std::span<StepGraphs> variants, int ranks);

}  // namespace snug
