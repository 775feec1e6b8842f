// Clipping, groups, schedules and skipped steps, on gradients that the batch gives.

#include <cmath>

#include "snug/planner/plan_impl.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

SNUG_TEST_ON_EACH_DEVICE(Optimizers);

// The gradient of "w" is the sum of the samples "x".
Model given_gradients(int64_t size) {
  return loss_model([=](const Scope& s) { return sum(s.input("x", {size}) * s.parameter("w", {size}, {})); });
}

OwnedBatch rows(int64_t size, const std::vector<float>& x) {
  return OwnedBatch().floats("x", {std::ssize(x) / size, size}, x);
}

Plan plan_for(const Optimizer& optimizer) {
  return make_plan(given_gradients(2), optimizer, open_device("cpu"), {.batch = 1});
}

TEST_P(Optimizers, ClipOnceAfterSummingAndUnscaling) {
  Trainer trainer = make_trainer(given_gradients(2), Sgd{.lr = 1, .clip = 1},
                                 {.batch = 2, .precision = Precision::fp16, .micro_batch = 1});
  EXPECT_EQ(trainer.step(rows(2, {3, 0, 0, 4})).loss_scale(), 1024);
  EXPECT_LT(relative_error(trainer.weight("w").values, {-0.6F, -0.8F}), 1e-6);
}

TEST_P(Optimizers, AGradientWhoseSquareOverflowsIsClippedAndNotSkipped) {
  Trainer trainer = make_trainer(given_gradients(2), Sgd{.lr = 1, .clip = 1}, {.batch = 1});
  EXPECT_FALSE(trainer.step(rows(2, {3e30F, 4e30F})).skipped());
  EXPECT_LT(relative_error(trainer.weight("w").values, {-0.6F, -0.8F}), 1e-6);
}

TEST_P(Optimizers, ASpikeMovesAdamWNoFurtherThanAnyLargeGradient) {
  Trainer trainer = make_trainer(given_gradients(4), AdamW{}, {.batch = 1});
  for (const auto& gradients : {std::vector<float>(4, 1), {1e10F, 1e21F, 3e38F, -3e38F}, std::vector<float>(4, 1)})
    EXPECT_FALSE(trainer.step(rows(4, gradients)).skipped());
  const std::vector<float> weights = trainer.weight("w").values;
  EXPECT_FLOAT_EQ(weights[1], weights[0]);
  EXPECT_FLOAT_EQ(weights[2], weights[0]);
  EXPECT_LT(std::abs(weights[3]), std::abs(weights[0]));
}

TEST_P(Optimizers, TheNormCoversEveryElementOfManyParameters) {
  constexpr int kParameters = 130;  // more than one launch takes
  const auto size_of = [](int index) -> int64_t { return index == 100 ? 20'011 : 1 + index; };
  const Model model = loss_model([&](const Scope& s) {
    Value loss = sum(s.input("x", {1}));
    for (int i = 0; i < kParameters; ++i) loss = loss + sum(s.parameter(std::to_string(i), {size_of(i)}, {}));
    return loss;
  });
  Trainer trainer = make_trainer(model, Sgd{.lr = 1, .clip = 2}, {.batch = 1});
  trainer.step(rows(1, {0}));
  int64_t elements = 0;
  for (int i = 0; i < kParameters; ++i) elements += size_of(i);
  const float expected = -2 / std::sqrt(static_cast<float>(elements));
  for (const auto& [name, values] : weights_of(trainer))
    EXPECT_LT(relative_error(values, std::vector(values.size(), expected)), 1e-6) << name;
}

TEST_P(Optimizers, ASkippedStepAdvancesNeitherAdamWNorTheSchedule) {
  const AdamW adam{.lr = 0.1, .schedule = Schedule::step(1, 0.5), .clip = 1};
  const PlanOptions options{.batch = 1, .precision = Precision::fp16};
  Trainer plain = make_trainer(given_gradients(2), adam, options);
  Trainer upset = make_trainer(given_gradients(2), adam, options);
  for (const float x : {1.0F, -2.0F, 0.25F}) {
    EXPECT_TRUE(upset.step(rows(2, {3e38F, 0})).skipped());
    EXPECT_EQ(upset.step(rows(2, {x, 0.5F})).learning_rate(), plain.step(rows(2, {x, 0.5F})).learning_rate());
  }
  EXPECT_EQ(upset.weight("w").values, plain.weight("w").values);
}

TEST_P(Optimizers, AdamWMovesByItsRateUnderASteadyGradient) {
  Trainer trainer = make_trainer(given_gradients(2), AdamW{.lr = 0.5, .weight_decay = 0}, {.batch = 1});
  for (int step = 0; step < 4; ++step) trainer.step(rows(2, {100, -0.1F}));
  EXPECT_LT(relative_error(trainer.weight("w").values, {-2, 2}), 1e-6);
}

TEST_P(Optimizers, AStepScheduleCountsItsWarmUpAndScalesEveryGroup) {
  const Sgd sgd{.lr = 8, .schedule = Schedule::step(3, 0.5, 2), .groups = {{"w", 1}}};
  Trainer trainer = make_trainer(given_gradients(1), sgd, {.batch = 1});
  for (const float rate : {4, 8, 8, 4, 4, 4, 2, 2, 2, 1}) EXPECT_EQ(trainer.step(rows(1, {8})).learning_rate(), rate);
  EXPECT_EQ(trainer.weight("w").values[0], -39);
}

TEST(OptimizerStates, AreNamedForWhatTheyHold) {
  using Names = std::vector<std::string>;
  const auto names = [](const Optimizer& optimizer) {
    const Plan plan = plan_for(optimizer);
    Names found;
    for (const Slot* slot : PlanImpl::of(plan).step.slots_of(Role::optimizer)) found.push_back(slot->name);
    return found;
  };
  EXPECT_EQ(names(Sgd{}), Names{});
  EXPECT_EQ(names(Sgd{.momentum = 0.9}), Names{"w.momentum"});
  EXPECT_EQ(names(AdamW{}), (Names{"w.exp_avg", "w.exp_avg_sq"}));
}

TEST(OptimizerSettings, ThatMakeNoSenseAreRefused) {
  const std::vector<std::pair<Optimizer, std::string>> cases{
      {Sgd{.nesterov = true}, "sgd: Nesterov's method needs a momentum above 0"},
      {Sgd{.clip = -1}, "sgd: the norm to clip at must be a number that is 0 or more, not -1"},
      {Sgd{.schedule = Schedule::step(0)}, "sgd: a step schedule needs at least 1 step, not 0"},
      {Sgd{.groups = {{"v", 1}}}, "the parameter group 'v' is empty"},
      {Sgd{.groups = {{"w", 1}, {"w", 2}}}, "two parameter groups have the prefix 'w'"},
      {AdamW{.groups = {{"w", NAN}}}, "adamw: the learning rate of 'w' must be"},
      {AdamW{.beta2 = 1}, "adamw: a beta must be at least 0 and below 1, not 1"},
      {AdamW{.epsilon = 0}, "adamw: the epsilon must be above 0"},
  };
  for (const auto& bad : cases) EXPECT_TRUE(contains(error_of([&] { plan_for(bad.first); }), bad.second));
}

}  // namespace
}  // namespace snug::testing
