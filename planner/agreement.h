#pragma once

#include "snug/planner/plan_impl.h"
#include "snug/runtime/ranks/peers.h"

// A plan holds code, and cannot be sent. But it follows from its request alone, so ranks that agree on that make rank
// 0's plan, and then check that they have.
namespace snug {

/// For the device's ranks, or those in the options. It asks nothing of other ranks.
Request make_request(const Model& model, const std::optional<Optimizer>& optimizer, const Device& device,
                     PlanOptions options);

/// Gives every rank's request rank 0's device, with the least memory and the most overhead of any. Throws InputError
/// if their options differ.
void agree_on_request(Peers& peers, Request& request);

/// Throws InputError, and names the first difference, unless all ranks have the same plan.
void agree_on_plan(Peers& peers, const PlanImpl& plan);

}  // namespace snug
