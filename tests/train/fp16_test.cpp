#include <cmath>

#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

SNUG_TEST_ON_EACH_DEVICE(Fp16);

Model one_weight() {
  return loss_model(
      [](const Scope& s) { return sum(linear(s / "fc", s.input("x", {1}), {.features = 1, .bias = false})); });
}

OwnedBatch one_input(float x) { return OwnedBatch().floats("x", {1, 1}, {x}); }

TEST_P(Fp16, TinyUpdatesReachTheMasterWeightsAndTheScaleGrows) {
  Trainer trainer(make_plan(one_weight(), Sgd{.lr = 1e-4}, device(), {.batch = 1, .precision = Precision::fp16}),
                  device());
  trainer.set_weight("fc.weight", std::array{1.0F});
  for (int step = 0; step < 999; ++step) trainer.step(one_input(1));
  EXPECT_EQ(trainer.step(one_input(1)).loss_scale(), 2048);
  EXPECT_NEAR(trainer.weight("fc.weight").values[0], 0.9, 1e-4);
}

TEST_P(Fp16, AnOverflowChangesNothingButTheScale) {
  const Model model = loss_model([](const Scope& s) {
    return sum(batch_norm(s / "bn", linear(s / "fc", s.input("x", {3}), {.features = 2})) * s.input("probe", {2}));
  });
  const auto start = [&](float loss_scale) {
    return make_trainer(model, Sgd{0.1, 0.9, 0.01, Schedule::cosine(4)},
                        {.batch = 4, .precision = Precision::fp16, .loss_scale = loss_scale});
  };
  Trainer trainer = start(64);
  const OwnedBatch calm = OwnedBatch::random(trainer.fields(), 4, 0);
  OwnedBatch wild = calm;
  wild.float_tensors["probe"].values[0] = 1e6;

  ASSERT_FALSE(trainer.step(calm).skipped());
  const Tensors before = weights_of(trainer);
  const Step overflow = trainer.step(wild);
  EXPECT_TRUE(overflow.skipped());
  EXPECT_TRUE(std::isfinite(overflow.loss()));
  EXPECT_EQ(weights_of(trainer), before);
  const Step next = trainer.step(calm);
  EXPECT_EQ(next.loss_scale(), 32);
  EXPECT_EQ(next.learning_rate(), overflow.learning_rate());

  // The velocity was kept too: the run equals one that never met the wild batch.
  Trainer spared = start(64);
  spared.step(calm);
  spared.step(calm);
  EXPECT_LT(relative_error(trainer.weight("fc.weight").values, spared.weight("fc.weight").values), 1e-5);
}

TEST_P(Fp16, AScaleThatIsFarTooHighSinksUntilStepsPass) {
  Trainer trainer = make_trainer(one_weight(), {}, {.batch = 1, .precision = Precision::fp16, .loss_scale = 0x1p30F});
  int skipped = 0;
  while (trainer.step(one_input(1)).skipped()) ++skipped;
  EXPECT_EQ(skipped, 15);  // 2^15 is the largest power of two in FP16
}

TEST_P(Fp16, AForwardPassThatIsNeverFiniteStopsAndNamesItsOp) {
  const Model model = loss_model([](const Scope& s) {
    const Value first = linear(s / "first", s.input("x", {1}), {.features = 1, .bias = false});
    return sum(relu(batch_norm(s / "bn", linear(s / "second", first, {.features = 1, .bias = false}))));
  });
  Trainer trainer = make_trainer(model, {}, {.batch = 1, .precision = Precision::fp16});
  trainer.set_weight("first.weight", std::array{300.0F});
  trainer.set_weight("second.weight", std::array{300.0F});
  std::vector<Step> steps;
  const std::string error = error_of<Error>([&] {
    while (steps.size() < 10) steps.push_back(trainer.step(one_input(1)));
  });
  EXPECT_TRUE(contains(error, "comes from 'second: linear'"));
  EXPECT_TRUE(std::isnan(steps.back().loss()));
  EXPECT_GE(steps.back().loss_scale(), 1);
}

TEST_P(Fp16, NanInTheDataIsBlamedOnTheData) {
  Trainer trainer = make_trainer(one_weight(), {}, {.batch = 1, .precision = Precision::fp16});
  const std::string error = error_of<Error>([&] {
    for (int step = 0; step < 10; ++step) trainer.step(one_input(NAN));
  });
  EXPECT_TRUE(contains(error, "comes from the batch itself"));
}

}  // namespace
}  // namespace snug::testing
