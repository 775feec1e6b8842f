#include <cmath>
#include <tuple>

#include "snug/planner/plan_impl.h"
#include "tests/support/fixtures.h"
#include "tests/support/random_model.h"

namespace snug::testing {
namespace {

PlanSummary summarise(const Model& model, const PlanOptions& options, const char* device = "cpu") {
  return make_plan(model, Sgd{.momentum = 0.9}, open_device(device), options).summary();
}

TEST(Plan, MoreBudgetIsNeverRefusedOrSlower) {
  for (uint64_t seed = 0; seed < 2; ++seed) {
    const auto plan_at = [&](Budget budget) {
      return plan_with_link(random_model(seed, {.batch_norms = seed == 0}), Sgd{.momentum = 0.9}, open_device("cpu"),
                            {.batch = 24, .budget = budget})
          .summary();
    };
    const PlanSummary free = plan_at(Budget::unlimited());
    double slowest = INFINITY;
    for (int i = 0; i < 20; ++i) {
      const Bytes budget = free.minimum_budget_bytes + (free.peak_bytes - free.minimum_budget_bytes) * i / 19;
      const PlanSummary plan = plan_at(budget);
      EXPECT_LE(plan.peak_bytes, budget);
      EXPECT_LE(plan.step_ms, slowest);
      EXPECT_EQ(plan.minimum_budget_bytes, free.minimum_budget_bytes);
      slowest = plan.step_ms;
    }
    EXPECT_EQ(slowest, free.step_ms);
  }
}

TEST(Plan, IsTheSameOnAnyNumberOfThreads) {
  const auto at = [](int threads) {
    set_thread_count(threads);
    const Model model = random_model(1, {.batch_norms = false});
    const PlanSummary free = summarise(model, {.batch = 4096}, "h100");
    const Bytes budget = (free.peak_bytes + 3 * free.minimum_budget_bytes) / 4;
    const PlanSummary plan = summarise(model, {.batch = 4096, .budget = budget}, "h100");
    set_thread_count(0);
    return std::tuple(plan.arena_bytes, plan.step_ms, plan.micro_batches, plan.recomputed_ops);
  };
  EXPECT_EQ(at(1), at(3));
}

TEST(Plan, PassesOverASplitAtWhichTheModelIsAnother) {
  const auto model = [](int64_t odd_size) {
    return loss_model([odd_size](const Scope& s) {
      const Value y = tanh(linear(s / "fc", s.input("x", {16}), {.features = 1 << 16}));
      return mean(y.shape()[0] == odd_size ? relu(y) : y);
    });
  };
  const Bytes budget = summarise(model(0), {.batch = 64, .micro_batch = 32, .recompute = false}).peak_bytes;
  const PlanOptions options{.batch = 64, .budget = budget, .recompute = false};
  EXPECT_EQ(summarise(model(0), options).micro_batches.size(), 2U);
  EXPECT_GT(summarise(model(32), options).micro_batches.size(), 2U);
}

TEST(Plan, OffloadsOnlyWhereItPaysAndWithinItsLimit) {
  const Model model = models::resnet18();
  EXPECT_EQ(summarise(model, {}, "h100").offloaded_bytes, 0);
  const PlanSummary all = summarise(model, {.budget = Budget::minimum()}, "h100");
  const PlanSummary some = summarise(model, {.budget = Budget::minimum(), .offload_limit = 50_MiB}, "h100");
  const PlanSummary none = summarise(model, {.budget = Budget::minimum(), .offload = false}, "h100");
  EXPECT_EQ(none.offloaded_bytes, 0);
  EXPECT_LE(some.offloaded_bytes, 50_MiB);
  EXPECT_LE(all.peak_bytes, some.peak_bytes);
  EXPECT_LT(some.peak_bytes, none.peak_bytes);
}

TEST(Plan, TheReportGivesMemoryByLayer) {
  const std::string text = report(make_plan(models::resnet18({.size = 32}), {}, open_device("cpu"), {.batch = 2}));
  // The head's 513,000 weights and their gradients, in FP32.
  EXPECT_TRUE(contains(text, "\n    fc                         4 MiB"));
  for (const char* layer : {"conv1", "layer1", "layer4", "the rest"})
    EXPECT_TRUE(contains(text, std::string("\n    ") + layer));
}

TEST(Plan, TheBreakdownAddsUp) {
  const PlanSummary plan = summarise(models::resnet18(), {.budget = 2_GiB}, "h100");
  const Breakdown& b = plan.breakdown;
  EXPECT_EQ(b.weights + b.gradients + b.optimizer + b.activations + b.inputs + b.workspace + b.padding + b.overhead,
            plan.peak_bytes);
  EXPECT_EQ(b.gradients, 11'689'512 * 4);  // torchvision's count of parameters
  EXPECT_GE(b.padding, 0);
  EXPECT_LE(plan.live_peak_bytes, plan.arena_bytes);
  EXPECT_GT(plan.recomputed_ops, 0);
  EXPECT_TRUE(plan.bit_equal);
}

TEST(Plan, ARefusalNamesAMinimumThatIsTight) {
  const Model model = models::resnet18({.size = 64});
  const Bytes minimum = summarise(model, {.batch = 64}).minimum_budget_bytes;
  EXPECT_EQ(summarise(model, {.batch = 64, .budget = minimum}).peak_bytes, minimum);
  const std::string refusal = error_of<BudgetError>([&] { summarise(model, {.batch = 64, .budget = minimum - 1}); });
  const Bytes smaller = summarise(models::resnet18({.size = 32}), {.batch = 64}).minimum_budget_bytes;
  EXPECT_TRUE(contains(refusal, format_bytes(smaller) + "  with inputs of 32x32"));
  for (const std::string& part :
       {"the smallest budget that does is " + format_bytes(minimum), std::string("[64,64,"), std::string("with FP16"),
        std::string("with a batch of 32"), std::string("micro-batches of 8")}) {
    EXPECT_TRUE(contains(refusal, part));
  }
}

// Here evaluation sets the least budget, and the cheapest orders that are low enough do not pack into it.
TEST(Plan, TheLeastBudgetTakesAnOrderThatPacksAndNotTheSlowest) {
  const PlanSummary least = summarise(models::resnet50(), {.batch = 64, .budget = Budget::minimum()}, "h100");
  const PlanSummary free = summarise(models::resnet50(), {.batch = 64}, "h100");
  EXPECT_LT(least.step_ms, 9 * free.step_ms);
}

TEST(Plan, EachTechniqueCanBeSwitchedOff) {
  const Model model = models::resnet18({.size = 64});
  const PlanSummary all = summarise(model, {.batch = 64, .budget = Budget::minimum()});
  const PlanSummary once = summarise(model, {.batch = 64, .budget = Budget::minimum(), .recompute = false});
  const PlanSummary apart = summarise(model, {.batch = 64, .budget = Budget::minimum(), .in_place = false});
  EXPECT_GT(all.recomputed_ops, 0);
  EXPECT_GT(all.in_place_ops, 0);
  EXPECT_EQ(once.recomputed_ops, 0);
  EXPECT_EQ(apart.in_place_ops, 0);
  EXPECT_LT(all.peak_bytes, once.peak_bytes);
  EXPECT_LT(all.peak_bytes, apart.peak_bytes);
}

TEST(Plan, SplitsEvenly) {
  const Model model = random_model(1, {.batch_norms = false});
  EXPECT_EQ(summarise(model, {.batch = 9, .micro_batch = 4}).micro_batches, (std::vector<int64_t>{3, 3, 3}));
  EXPECT_EQ(summarise(model, {.batch = 7, .micro_batch = 4}).micro_batches, (std::vector<int64_t>{4, 3}));
  EXPECT_FALSE(summarise(model, {.batch = 7, .micro_batch = 4}).bit_equal);
}

TEST(Plan, SplitsBatchNormOnlyAsFarAsAllowed) {
  const Model model = models::resnet18({.size = 64});
  const auto pieces = [&](PlanOptions options) {
    options.batch = 30;
    options.budget = Budget::minimum();
    return summarise(model, options).micro_batches;
  };
  EXPECT_EQ(pieces({}), std::vector<int64_t>{30});
  EXPECT_EQ(pieces({.min_micro_batch = 8}), std::vector<int64_t>(3, 10));
  EXPECT_EQ(pieces({.micro_batch = 15}), std::vector<int64_t>(2, 15));
  EXPECT_EQ(pieces({.freeze_norm = true}), std::vector<int64_t>(30, 1));
}

TEST(Plan, SplitsALossOnlyIfItsPiecesAddUp) {
  const auto splits = [](const std::function<Value(const Scope&, Value)>& loss) {
    const Model model =
        loss_model([&](const Scope& s) { return loss(s, linear(s / "fc", s.input("x", {64}), {.features = 512})); });
    return summarise(model, {.batch = 64, .budget = Budget::minimum()}).micro_batches.size() > 1;
  };
  const auto scalar = [](const Scope& s) { return s.parameter("k", {}, Init::constant(2)); };
  EXPECT_TRUE(splits([](const Scope&, Value y) { return mean(y) + sum(y * y); }));
  EXPECT_TRUE(splits([&](const Scope& s, Value y) { return mean(y) * scalar(s); }));
  EXPECT_FALSE(splits([](const Scope&, Value y) { return mean(y) * mean(y); }));
  EXPECT_FALSE(splits([](const Scope&, Value y) { return sum(relu(mean(y, {0}))); }));
  EXPECT_FALSE(splits([](const Scope&, Value y) { return sum(y * mean(y, {0})); }));
  EXPECT_TRUE(splits([&](const Scope& s, Value y) { return mean(y) + scalar(s); }));
  EXPECT_TRUE(splits([](const Scope& s, Value y) { return sum(y) / clamp(sum(s.input("x", {64}) > 0), 1); }));
  EXPECT_FALSE(splits([](const Scope&, Value y) { return sum(y) / clamp(sum(y > 0), 1); }));
}

TEST(Plan, AConvolutionPastTheGpusLimitIsSplitOrRefusedByName) {
  const Model model = models::resnet18();
  EXPECT_TRUE(contains(error_of([&] { summarise(model, {.batch = 2675}, "h100"); }),
                       "conv1: conv2d: a tensor of 2147532800 elements"));
  EXPECT_EQ(summarise(model, {.batch = 2675, .min_micro_batch = 1000}, "h100").micro_batches.size(), 2U);
}

TEST(Plan, ImagesPastTheGpusLimitAreSplitOrRefusedByName) {
  const Model model = loss_model([](const Scope& s) {
    return mean(max_pool2d(s.input("x", {1, 32768, 32768}) * s.parameter("gain", {1}, Init::constant(1)), {}));
  });
  EXPECT_TRUE(contains(error_of([&] { summarise(model, {.batch = 2, .min_micro_batch = 2}, "h100"); }),
                       "a tensor of 2147483648 pixels"));
  EXPECT_EQ(summarise(model, {.batch = 2}, "h100").micro_batches.size(), 2U);
}

TEST(Plan, OnAGpuSlimAndDepthwiseConvolutionsTakeTheirStatistics) {
  const Model model = loss_model([](const Scope& s) {
    const auto normed = [&](const char* name, Value x, const Conv2dOptions& options) {
      return relu(batch_norm(s / name / "bn", conv2d(s / name, x, options)));
    };
    const Value slim = normed("slim", s.input("x", {16, 9, 9}), {.channels = 64, .kernel = 3});
    const Value depthwise = normed("depthwise", slim, {.channels = 64, .kernel = 3, .groups = 64});
    return mean(normed("deep", depthwise, {.channels = 8, .kernel = 3}));
  });
  const auto statistics_on = [&](const char* device) {
    const Plan plan = make_plan(model, Sgd{}, open_device(device), {.batch = 4, .precision = Precision::fp16});
    std::vector<std::string> names;
    for (const Node& node : PlanImpl::of(plan).step.programs[Phase::piece].graph->nodes()) {
      if (node.op->name().ends_with("batch_norm_statistics")) names.emplace_back(node.op->name());
    }
    return names;
  };
  const std::vector<std::string> fused{"conv2d+batch_norm_statistics", "conv2d+batch_norm_statistics",
                                       "batch_norm_statistics"};
  EXPECT_EQ(statistics_on("h100"), fused);
  EXPECT_EQ(statistics_on("t4"), fused);
  EXPECT_EQ(statistics_on("cpu"), std::vector<std::string>(3, "batch_norm_statistics"));
}

TEST(Plan, TheFoldSavesMemoryAndTimeAndDoesNotFollowTheBudget) {
  const Model model = models::resnet50();
  const PlanSummary folded = summarise(model, {.recompute = false}, "h100");
  const PlanSummary plain = summarise(model, {.recompute = false, .fold = Fold::never}, "h100");
  EXPECT_LT(folded.peak_bytes, plain.peak_bytes * 4 / 5);
  EXPECT_LT(folded.step_ms, plain.step_ms * 0.85);

  const auto folds = [&](int64_t micro_batch) {
    const Plan plan = make_plan(model, {}, open_device("h100"), {.micro_batch = micro_batch, .recompute = false});
    const std::vector<Node>& nodes = PlanImpl::of(plan).step.programs[Phase::piece].graph->nodes();
    return std::count_if(nodes.begin(), nodes.end(),
                         [](const Node& node) { return node.op->name() == "folded_conv2d"; });
  };
  EXPECT_EQ(folds(4), folds(256));
}

TEST(Plan, FreezingSavesMemoryAndTime) {
  const Model model = models::resnet18({.size = 64});
  const PlanSummary all = summarise(model, {.batch = 32});
  const PlanSummary head =
      summarise(model, {.batch = 32, .freeze = {"conv1", "bn1", "layer1", "layer2", "layer3", "layer4"}});
  EXPECT_EQ(head.breakdown.gradients, (512 * 1000 + 1000) * 4);
  EXPECT_LT(head.breakdown.activations, all.breakdown.activations / 2);
  EXPECT_LT(head.step_ms, all.step_ms / 2);
  EXPECT_TRUE(contains(error_of([&] { summarise(model, {.freeze = {"layer"}}); }), "cannot freeze 'layer'"));
}

TEST(Plan, ASweepRisesInMemoryAndFallsInTime) {
  const std::vector<Plan> plans = sweep(models::resnet18(), {}, open_device("h100"), {}, 6);
  ASSERT_GE(plans.size(), 4U);
  EXPECT_EQ(plans.front().summary().peak_bytes, plans.front().summary().minimum_budget_bytes);
  EXPECT_EQ(plans.back().summary().recomputed_ops, 0);
  for (size_t i = 1; i < plans.size(); ++i) {
    EXPECT_GT(plans[i].summary().peak_bytes, plans[i - 1].summary().peak_bytes);
    EXPECT_LE(plans[i].summary().step_ms, plans[i - 1].summary().step_ms);
  }
}

}  // namespace
}  // namespace snug::testing
