#pragma once

#include "snug/runtime/step_plan.h"

namespace snug {

/// Replays a plan over a model of the arena, with code that shares nothing with the passes. Throws Error unless every
/// read sees the right value, live buffers never overlap, each state write happens once, and all lies within the limit.
void verify(const StepPlan& plan, const DeviceProfile& device, Bytes arena_limit);

}  // namespace snug
