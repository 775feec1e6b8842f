#pragma once

#include <span>

#include "snug/runtime/exec/step_plan.h"

namespace snug {

/// Replays a plan over a model of the arena, with code that shares nothing with the passes. Throws Error unless every
/// read sees the right value, live buffers never overlap, each state write happens once, and all lies within the limit.
/// `others` take turns with it in the same memory.
void verify(const StepPlan& plan, const DeviceProfile& device, Bytes arena_limit,
            std::span<const StepPlan> others = {});

/// The part of that which concerns ranks: they exchange every state that they must exactly once, in the right way and
/// after its last write, and no launch touches it meanwhile.
void verify_collectives(const StepPlan& plan);

}  // namespace snug
