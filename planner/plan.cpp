#include "snug/planner/plan.h"

#include <chrono>
#include <cmath>

#include "snug/planner/agreement.h"
#include "snug/planner/chooser.h"
#include "snug/planner/report/refusal.h"
#include "snug/runtime/device_impl.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

using Clock = std::chrono::steady_clock;

Plan finish(PlanImpl plan, Clock::time_point started) {
  plan.summary.planning_ms = std::chrono::duration<double, std::milli>(Clock::now() - started).count();
  return PlanImpl::wrap(std::move(plan));
}

// Start-up measures what NCCL takes, and plans again. So ranks that are about to are not refused on a guess.
Plan plan_before_measuring(Request request) {
  try {
    return plan_request(request);
  } catch (const BudgetError& cautious) {
    request.device.overhead_bytes -= request.device.ranks_overhead_bytes;
    if (cautious.budget_bytes() < Chooser(request).minimum_bytes()) throw;
    return plan_request(request);
  }
}

Plan plan_together(const Device& device, Request request) {
  Peers& peers = peers_of(device);
  agree_on_request(peers, request);
  std::optional<Plan> plan;
  peers.together("planning", [&] {
    plan = peers.size() > 1 && request.device.gpu && request.ranks() > 1 ? plan_before_measuring(request)
                                                                         : plan_request(request);
  });
  return *plan;
}

}  // namespace

Plan plan_request(const Request& request) {
  const auto started = Clock::now();
  Chooser chooser(request);
  const std::optional<Bytes> fixed = fixed_budget(request.options.budget, request.device);
  chooser.search_ahead(fixed);
  const bool least = request.options.budget.kind == Budget::Kind::minimum;
  const Bytes budget = fixed ? *fixed : least ? chooser.minimum_bytes() : chooser.fastest_bytes();
  if (budget < chooser.minimum_bytes()) refuse(chooser.choose(chooser.minimum_bytes()), budget);
  return finish(chooser.choose(budget), started);
}

PlanSummary Plan::summary() const { return impl_->summary; }

Plan make_plan(const Model& model, const Optimizer& optimizer, const Device& device, const PlanOptions& options) {
  return plan_together(device, make_request(model, optimizer, device, options));
}

Plan make_evaluation_plan(const Model& model, const Device& device, const PlanOptions& options) {
  return plan_together(device, make_request(model, std::nullopt, device, options));
}

Plan replan(const Plan& plan, const DeviceProfile& device) {
  Request request = PlanImpl::of(plan).request;
  request.device = device;
  return plan_request(request);
}

std::vector<Plan> sweep(const Model& model, const Optimizer& optimizer, const Device& device,
                        const PlanOptions& options, int count) {
  return sweep_request(make_request(model, optimizer, device, options), count);
}

std::vector<Plan> sweep_request(const Request& request, int count) {
  if (count < 2) reject("a sweep needs at least 2 points, not {}", count);
  const auto started = Clock::now();
  Chooser chooser(request);
  const auto least = static_cast<double>(chooser.minimum_bytes());
  const auto most = static_cast<double>(chooser.fastest_bytes());
  std::vector<Plan> plans;
  for (int i = 0; i < count; ++i) {
    // Evenly on a log scale, as the curve bends near the minimum.
    PlanImpl plan = chooser.choose(std::llround(least * std::pow(most / least, i / (count - 1.0))), true);
    if (!plans.empty() && plans.back().summary().peak_bytes == plan.summary.peak_bytes) continue;
    plan.request.options.budget = plan.summary.budget_bytes;
    plans.push_back(finish(std::move(plan), started));
  }
  return plans;
}

}  // namespace snug
