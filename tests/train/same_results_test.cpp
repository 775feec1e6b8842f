// The budget changes speed, not results.

#include "snug/planner/plan_impl.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

SNUG_TEST_ON_EACH_DEVICE(SameResults);

struct Outcome {
  Tensors weights;
  PlanSummary summary;
  size_t transfers;
};

Outcome run_steps(const Model& model, const Device& device, const PlanOptions& options) {
  Trainer trainer(plan_with_link(model, Sgd{.lr = 0.002, .momentum = 0.9, .weight_decay = 1e-4}, device, options),
                  device);
  const Tensors start = weights_of(trainer);
  for (int step = 0; step < 3; ++step) {
    trainer.step(OwnedBatch::random(trainer.fields(), options.batch - (step == 1 ? 1 : 0), step));
  }
  Outcome outcome{weights_of(trainer), trainer.plan().summary(),
                  PlanImpl::of(trainer.plan()).step.programs[Phase::piece].transfers.size()};
  EXPECT_NE(outcome.weights, start);
  return outcome;
}

PlanOptions saving_nothing(PlanOptions options) {
  options.recompute = options.in_place = options.offload = false;
  return options;
}

// The smallest plan that keeps the batch whole.
PlanOptions tightest(PlanOptions options, bool check) {
  options.budget = Budget::minimum();
  options.min_micro_batch = options.batch;
  options.check = check;
  return options;
}

TEST_P(SameResults, ResNet50IsBitEqualAtTheSmallestBudget) {
  const bool gpu = device().is_gpu();
  const Model model = models::resnet50({.classes = 10, .size = gpu ? 128 : 48});
  for (const Precision precision : {Precision::fp32, Precision::fp16}) {
    const PlanOptions options{.batch = gpu ? 32 : 4,
                              .precision = precision,
                              .fold = precision == Precision::fp16 ? Fold::always : Fold::never,
                              .loss_scale = 1};
    PlanOptions least = tightest(options, precision == Precision::fp32);
    least.offload = !gpu || precision == Precision::fp32;  // or a GPU would hardly recompute the folded layers
    const Outcome tight = run_steps(model, device(), least);
    EXPECT_GT(tight.summary.recomputed_ops, 30);
    expect_close(tight.weights, run_steps(model, device(), saving_nothing(options)).weights, 0);
  }
}

TEST_P(SameResults, OffloadingAloneIsBitEqual) {
  const Model model = models::resnet18({.classes = 10, .size = device().is_gpu() ? 224 : 96});
  const PlanOptions options{.batch = device().is_gpu() ? 128 : 8, .recompute = false, .loss_scale = 1};
  const Outcome tight = run_steps(model, device(), tightest(options, false));
  EXPECT_GT(tight.transfers, 4U);
  EXPECT_LT(tight.summary.breakdown.optimizer, 4_KiB);
  expect_close(tight.weights, run_steps(model, device(), saving_nothing(options)).weights, 0);
}

TEST_P(SameResults, ARecomputedBatchNormMovesItsStatisticsOnce) {
  // Each norm widens to a large tensor that a tight plan cannot keep.
  const Model model = loss_model([](const Scope& s) {
    const Value x = s.input("x", {1, 1, 1}) * s.parameter("ones", {1, 64, 64}, Init::constant(1));
    Value y = batch_norm(s / "bn", x);
    for (int i = 0; i < 8; ++i) y = relu(y * y);
    return mean(y);
  });
  Trainer trainer =
      make_trainer(model, Sgd{.lr = 0}, {.batch = 2, .budget = Budget::minimum(), .rewrite = false, .offload = false});
  const Program& piece = PlanImpl::of(trainer.plan()).step.programs[Phase::piece];
  EXPECT_GT(std::count_if(piece.launches.begin(), piece.launches.end(),
                          [&](const Launch& l) { return piece.graph->nodes()[l.node].op->name() == "batch_norm"; }),
            1);
  trainer.step(OwnedBatch().floats("x", {2, 1, 1, 1}, {0, 2}));
  EXPECT_FLOAT_EQ(trainer.weight("bn.running_mean").values[0], 0.1F);
  EXPECT_FLOAT_EQ(trainer.weight("bn.running_var").values[0], 0.9F + 0.1F * 8192 / 8191);
  EXPECT_EQ(trainer.weight("bn.num_batches_tracked").values[0], 1);
}

}  // namespace
}  // namespace snug::testing
