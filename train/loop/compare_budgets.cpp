#include "snug/train/loop/compare_budgets.h"

#include <algorithm>
#include <cmath>

#include "snug/planner/plan_impl.h"
#include "snug/runtime/device_impl.h"
#include "snug/runtime/fail.h"
#include "snug/train/loop/loops.h"

namespace snug {

BudgetComparison compare_with_no_saving(const Plan& plan, const Device& device,
                                        const std::shared_ptr<const Dataset>& data, int64_t steps,
                                        const TrainerOptions& start) {
  const Request& request = PlanImpl::of(plan).request;
  if (!request.optimizer || steps < 1) reject("a comparison needs a plan that trains, and at least 1 step");
  const auto plan_with = [&](const PlanOptions& options) {
    return make_plan(request.model, *request.optimizer, device, options);
  };
  PlanOptions plain = request.options;
  plain.budget = Budget::unlimited();
  plain.micro_batch = plain.min_micro_batch = 0;
  plain.recompute = plain.in_place = plain.offload = false;
  // The least of any rank, so that all halve the batch equally often.
  const Bytes room = less_reserve(std::ranges::min(peers_of(device).gather("comparing", device.free_bytes())));
  while (plain.batch > 1 && plan_with(plain).summary().peak_bytes > room) plain.batch /= 2;
  PlanOptions shrunk = request.options;
  shrunk.batch = plain.batch;
  shrunk.budget = Budget::minimum();

  BudgetComparison result{.batch = plain.batch};
  std::map<std::string, std::vector<float>> weights;
  const auto run = [&](const Plan& chosen) {
    Trainer trainer(chosen, device, start);
    Loader batches(data, trainer, {.seed = start.seed, .batches = steps});
    train(trainer, batches);
    return trainer;
  };
  {
    const Trainer saving = run(plain.batch == request.options.batch ? plan : plan_with(shrunk));
    result.recomputed_ops = saving.plan().summary().recomputed_ops;
    result.micro_batches = std::ssize(saving.plan().summary().micro_batches);
    for (const std::string& name : saving.weight_names()) weights[name] = saving.weight(name).values;
  }
  const Trainer reference = run(plan_with(plain));
  for (const auto& [name, values] : weights) {
    const std::vector<float> expected = reference.weight(name).values;
    for (size_t i = 0; i < values.size(); ++i) {
      const double difference = std::abs(values[i] - expected[i]);
      if (difference <= result.largest_difference) continue;
      result.largest_difference = std::isnan(difference) ? INFINITY : difference;
      if (result.where != name) result.where = name;
    }
  }
  return result;
}

}  // namespace snug
