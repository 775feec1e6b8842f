#pragma once

#include "snug/planner/plan.h"
#include "snug/runtime/exec/backend.h"

namespace snug {

struct Startup {
  std::unique_ptr<Backend> backend;
  Plan plan;
  Device device;
  Allocation host{nullptr, nullptr};  // what the plan pins
};

/// All that precedes the arena: checks that the memory is free, loads the kernels, measures the overhead, and plans
/// again if that is more than the plan allowed for.
Startup start_up(const Plan& plan, const Device& device);

}  // namespace snug
