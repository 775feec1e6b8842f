#pragma once

#include <algorithm>
#include <atomic>

#include "snug/planner/input_uses.h"
#include "snug/planner/passes/cuts.h"
#include "snug/planner/request.h"
#include "snug/runtime/exec/step_plan.h"

namespace snug {

struct LiveTensor {
  std::string label;
  Bytes bytes = 0;
  std::string scope;
  std::optional<Role> role;  // of a state that is streamed
};

/// What stands behind a Plan.
class PlanImpl {
 public:
  static const PlanImpl& of(const Plan& plan) { return *plan.impl_; }
  static Plan wrap(PlanImpl impl) { return Plan(std::make_shared<const PlanImpl>(std::move(impl))); }

  std::span<const LiveTensor> largest_tensors() const {
    return std::span(peak_tensors).first(std::min<size_t>(5, peak_tensors.size()));
  }

  size_t variant_count() const { return 1 + other_steps.size(); }
  const StepPlan& step_of(size_t variant) const { return variant == 0 ? step : other_steps[variant - 1]; }

  Request request;
  StepPlan step;  // of the first variant
  // These have the same arena, and the same slots at the same offsets. Only sizes of slots and the programs differ.
  std::vector<StepPlan> other_steps;
  std::vector<InputUses> input_uses;  // by variant
  /// Once it is set, what the model captured may be gone.
  std::shared_ptr<std::atomic<bool>> has_trainer = std::make_shared<std::atomic<bool>>();
  size_t fullest = 0;  // the variant that holds the peak
  PlanSummary summary;
  std::vector<LiveTensor> peak_tensors;  // the largest first
  std::string coupling;                  // the first op that mixes samples, if any
  Tiling tiling;
  bool in_strips = false;
  bool strips_for_budget = false;  // with no limit it would have none
  double unconstrained_ms = 0;
  // The same order with nothing on the host, and perfect packing.
  Bytes resident_peak_bytes = 0;
  double resident_ms = 0;
};

/// What snug takes of the memory that is free, unless told otherwise.
constexpr Bytes less_reserve(Bytes free) { return free - free / 10; }

Plan plan_request(const Request& request);
std::vector<Plan> sweep_request(const Request& request, int count);

/// The plan for the same request on a device that turned out to be like this.
Plan replan(const Plan& plan, const DeviceProfile& device);

}  // namespace snug
