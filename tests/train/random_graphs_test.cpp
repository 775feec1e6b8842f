// The promises, on graphs that nobody designed. SNUG_GRAPHS and SNUG_FIRST_GRAPH choose the seeds for a long run, and
// SNUG_GRAPH_THREADS how many graphs run at once. Threads share a GPU far better than processes, which take turns.

#include <atomic>
#include <cstdlib>
#include <future>
#include <iostream>

#include "snug/planner/plan_impl.h"
#include "snug/runtime/random.h"
#include "tests/support/fixtures.h"
#include "tests/support/random_model.h"

namespace snug::testing {
namespace {

SNUG_TEST_ON_EACH_DEVICE(RandomGraphs);

constexpr int kBudgetsPerGraph = 4;

// A model and how it is trained, drawn from a seed.
class Trial {
 public:
  Trial(uint64_t seed, Device device) : seed_(seed), device_(std::move(device)) {
    splits_ = draw(3) == 0;
    const bool batch_norms = draw(4) > 0;
    model_ = random_model(seed, {.batch_norms = batch_norms, .kinks = !splits_});
    options_ = {
        .batch = 3 + draw(6),
        .precision = splits_ ? Precision::fp32 : std::array{Precision::fp32, Precision::fp16, Precision::bf16}[draw(3)],
        .fold = draw(2) ? Fold::always : Fold::never,
        .freeze_norm = splits_ || draw(4) == 0,
        .loss_scale = 1};
    options_.min_micro_batch = splits_ ? 0 : options_.batch;
    if (draw(3) == 0) options_.freeze = {draw(2) ? "stem" : "fc"};
    // AdamW turns a gradient that is all rounding into a whole step.
    if (!splits_ && draw(2)) optimizer_ = AdamW{.lr = 1e-3, .clip = 1};
  }

  Plan plan_saving_nothing() const {
    PlanOptions options = options_;
    options.recompute = options.in_place = options.offload = false;
    return plan_with_link(model_, optimizer_, device_, options);
  }

  // The first has the smallest budget. Most poison all dead memory, and the rest run as users' plans do.
  std::vector<Plan> plans_at_random_budgets() {
    PlanOptions options = options_;
    options.budget = Budget::minimum();
    options.check = draw(4) > 0;
    options.offload = draw(3) > 0;
    if (splits_ && draw(2)) options.micro_batch = 1 + draw(static_cast<int>(options.batch));
    std::vector plans{plan_with_link(model_, optimizer_, device_, options)};
    const PlanSummary least = plans[0].summary();
    while (plans.size() < kBudgetsPerGraph) {
      options.budget =
          least.peak_bytes + std::max<Bytes>(0, least.unconstrained_peak_bytes - least.peak_bytes) * draw(1000) / 1000;
      plans.push_back(plan_with_link(model_, optimizer_, device_, options));
    }
    return plans;
  }

  // The last gradients and all weights, end to end, after a full batch and a short one.
  Tensors train(const Plan& plan) const {
    Trainer trainer(plan, device_);
    for (const int step : {0, 1})
      trainer.step(OwnedBatch::random(trainer.fields(), options_.batch - step, seed_ + step));
    Tensors results;
    for (const auto& [name, values] : weights_of(trainer))
      std::ranges::copy(values, std::back_inserter(results["weights"]));
    for (const Slot* slot : PlanImpl::of(plan).step.slots_of(Role::gradient))
      std::ranges::copy(trainer.gradient(slot->name).values, std::back_inserter(results["gradients"]));
    return results;
  }

 private:
  int draw(int choices) { return static_cast<int>(random_bits(random_key(seed_, "trial"), draws_++) % choices); }

  uint64_t seed_;
  uint64_t draws_ = 0;
  Device device_;
  bool splits_ = false;
  Model model_{nullptr};
  Optimizer optimizer_ = Sgd{.lr = 0.002, .momentum = 0.9, .clip = 1};
  PlanOptions options_;
};

// How many plans used each technique.
using Counts = std::map<std::string, uint64_t>;

void check_graph(uint64_t seed, const Device& device, Counts& seen) {
  Trial trial(seed, device);
  const Tensors expected = trial.train(trial.plan_saving_nothing());
  for (const Plan& plan : trial.plans_at_random_budgets()) {
    const PlanSummary summary = plan.summary();
    EXPECT_LE(summary.peak_bytes, summary.budget_bytes);
    expect_close(trial.train(plan), expected, summary.bit_equal ? 0 : 1e-4);
    ++seen["pairs"];
    seen["recomputing"] += summary.recomputed_ops > 0 ? 1 : 0;
    seen["streaming"] += PlanImpl::of(plan).step.slots_of(Role::gradient).back()->offset >= kHostBase ? 1 : 0;
    seen["offloading"] += PlanImpl::of(plan).step.programs[Phase::piece].transfers.empty() ? 0 : 1;
    seen["split"] += summary.bit_equal ? 0 : 1;
  }
}

TEST_P(RandomGraphs, AnyBudgetGivesTheResultsOfSavingNothing) {
  const uint64_t first = setting("SNUG_FIRST_GRAPH", 0);
  const uint64_t graphs = setting("SNUG_GRAPHS", 16);
  const Device shared = device();
  std::atomic<uint64_t> next = first;
  const auto check_graphs = [&] {
    Counts seen;
    for (uint64_t seed = next++; seed < first + graphs; seed = next++) {
      SCOPED_TRACE("graph " + std::to_string(seed));
      EXPECT_EQ(error_of<Error>([&] { check_graph(seed, shared, seen); }), "no error");
    }
    return seen;
  };
  std::vector<std::future<Counts>> threads(setting("SNUG_GRAPH_THREADS", 2));
  for (auto& thread : threads) thread = std::async(std::launch::async, check_graphs);
  Counts seen;
  for (auto& thread : threads) {
    for (const auto& [kind, count] : thread.get()) seen[kind] += count;
  }
  EXPECT_EQ(seen["pairs"], graphs * kBudgetsPerGraph);
  for (const auto& [kind, count] : seen) {
    std::cout << kind << ": " << count << '\n';
    EXPECT_GE(count, graphs / 8) << kind;
  }
}

}  // namespace
}  // namespace snug::testing
