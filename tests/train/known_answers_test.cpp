// Small cases whose right values are worked out by hand.

#include <algorithm>
#include <cmath>

#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

SNUG_TEST_ON_EACH_DEVICE(KnownAnswers);

Value scalar(const Scope& s, const char* name, float value) { return s.parameter(name, {}, Init::constant(value)); }

OwnedBatch column(const std::vector<float>& x) { return OwnedBatch().floats("x", {std::ssize(x), 1}, x); }

Model logits_model(const CrossEntropyOptions& options = {}) {
  return loss_model([=](const Scope& s) {
    return cross_entropy(s.input("x", {4}) * scalar(s, "w", 1), s.input("labels", {}, DType::i64), options);
  });
}

TEST_P(KnownAnswers, InPlaceSparesAnInputThatIsReadAgain) {
  const Model model = loss_model([](const Scope& s) {
    const Value x = s.input("x", {1}) + s.parameter("x", {2, 1}, {});
    return sum(x + relu(x));
  });
  Trainer trainer = make_trainer(model, {}, {.batch = 2, .min_micro_batch = 2, .rewrite = false});
  trainer.step(column({-1, 2}));
  EXPECT_GT(trainer.plan().summary().in_place_ops, 0);
  EXPECT_EQ(trainer.gradient("x").values, (std::vector<float>{1, 2}));
}

TEST_P(KnownAnswers, ALayerBehindAFrozenOneLearns) {
  const Model model =
      loss_model([](const Scope& s) { return sum(s.input("x", {1}) * scalar(s, "first", 1) * scalar(s, "w", 3)); });
  Trainer trainer = make_trainer(model, Sgd{.lr = 0.1}, {.batch = 1, .budget = Budget::minimum(), .freeze = {"first"}});
  trainer.step(column({2}));
  EXPECT_FLOAT_EQ(trainer.weight("w").values[0], 2.8F);
  EXPECT_EQ(trainer.weight("first").values[0], 1);
}

TEST_P(KnownAnswers, ASharedWeightGetsBothGradients) {
  const Model model =
      loss_model([](const Scope& s) { return sum(scalar(s, "w", 3) * (scalar(s, "w", 3) * s.input("x", {1}))); });
  Trainer trainer = make_trainer(model, {}, {.batch = 1, .budget = Budget::minimum()});
  trainer.step(column({2}));
  EXPECT_EQ(trainer.gradient("w").values[0], 12);
}

TEST_P(KnownAnswers, BatchNormOfZeroAndTwo) {
  const Model model = loss_model([](const Scope& s) { return sum(relu(batch_norm(s / "bn", s.input("x", {1})))); });
  Trainer trainer = make_trainer(model, {}, {.batch = 2, .budget = Budget::minimum()});
  trainer.step(column({0, 2}));
  EXPECT_FLOAT_EQ(trainer.weight("bn.running_mean").values[0], 0.1F);
  EXPECT_FLOAT_EQ(trainer.weight("bn.running_var").values[0], 1.1F);
}

TEST_P(KnownAnswers, DropoutKeepsItsMaskWhenSplitAndDrawsAnewEachStep) {
  const Model model([](const Scope& s) {
    const Value y = dropout(s / "drop", s.input("x", {500}) * scalar(s, "w", 1), 0.25F);
    return ModelResult{{{"y", y}}, {{"loss", sum(y)}}};
  });
  const OwnedBatch ones = OwnedBatch().floats("x", {7, 500}, std::vector<float>(3500, 1));
  const auto next_mask = [&](Trainer& trainer) {
    trainer.step(ones);
    return trainer.watched("y").values;
  };
  Trainer whole = make_trainer(model, Sgd{.lr = 0}, {.batch = 7, .watch = {"y"}});
  Trainer split = make_trainer(model, Sgd{.lr = 0}, {.batch = 7, .micro_batch = 3, .watch = {"y"}});
  const std::vector<float> first = next_mask(whole);
  EXPECT_EQ(next_mask(split), first);
  EXPECT_NE(next_mask(whole), first);
  EXPECT_NEAR(std::count(first.begin(), first.end(), 0.0F), 875, 100);
  EXPECT_FLOAT_EQ(*std::max_element(first.begin(), first.end()), 4.0F / 3);
  EXPECT_EQ(whole.evaluate(ones).outputs.at("y").values, ones.float_tensors.at("x").values);
}

TEST_P(KnownAnswers, TheLossIsAMeanOverTheWholeBatchsCountedLabels) {
  std::vector<float> logits(32);
  logits[2] = logits[3] = -100;  // the first sample's loss is ln 2, and the others' ln 4
  Trainer trainer = make_trainer(logits_model(), {}, {.batch = 8, .micro_batch = 4});
  const Step step = trainer.step(
      OwnedBatch().floats("x", {8, 4}, logits).labels("labels", {8}, {0, -100, -100, -100, 1, 2, 3, -100}));
  EXPECT_NEAR(step.loss(), 1.2130, 1e-4);
}

TEST_P(KnownAnswers, ClassWeightsAreTotalledOverTheWholeBatch) {
  std::vector<float> logits(12);
  logits[2] = logits[3] = -100;
  Trainer trainer = make_trainer(logits_model({.class_weights = {6, 1, 1, 0}}), {}, {.batch = 3, .micro_batch = 1});
  const auto loss = [&](const std::vector<int64_t>& labels) {
    return trainer.step(OwnedBatch().floats("x", {3, 4}, logits).labels("labels", {3}, labels)).loss();
  };
  EXPECT_NEAR(loss({0, 1, 2}), (6 * std::log(2) + 2 * std::log(4)) / 8, 1e-6);
  EXPECT_EQ(loss({3, 3, -100}), 0);
}

TEST_P(KnownAnswers, IgnoringEveryLabelGivesZero) {
  Trainer trainer = make_trainer(logits_model(), {}, {.batch = 2});
  const Step step =
      trainer.step(OwnedBatch().floats("x", {2, 4}, normal_values(8, 0)).labels("labels", {2}, {-100, -100}));
  EXPECT_EQ(step.loss(), 0);
  EXPECT_FALSE(step.skipped());
  EXPECT_EQ(trainer.gradient("w").values[0], 0);
}

TEST_P(KnownAnswers, EverySampleWeighsTheSameInUnevenPiecesAndShortBatches) {
  const Model model = loss_model([](const Scope& s) { return mean(s.input("x", {1}) * scalar(s, "w", 1)); });
  Trainer trainer = make_trainer(model, Sgd{.lr = 0}, {.batch = 7, .micro_batch = 4});
  std::vector<float> x;
  for (int samples = 1; samples <= 7; ++samples) {
    x.push_back(std::ldexp(1.0F, samples - 1));
    const float mean = (2 * x.back() - 1) / static_cast<float>(samples);
    EXPECT_FLOAT_EQ(trainer.step(column(x)).loss(), mean);
    EXPECT_FLOAT_EQ(trainer.gradient("w").values[0], mean);
  }
}

TEST_P(KnownAnswers, BytesAreNormalisedByChannel) {
  const Model model([](const Scope& s) {
    return ModelResult{{{"y", normalize(s.input("x", {3, 1, 3}, DType::u8), {{0, 0.2F, 1}, {1, 0.5F, 0.1F}})}}};
  });
  const std::vector<uint8_t> bytes{0, 51, 255, 0, 51, 255, 0, 51, 255};
  for (const Precision precision : {Precision::fp32, Precision::fp16}) {
    Trainer trainer(make_evaluation_plan(model, device(), {.batch = 1, .precision = precision, .check = true}),
                    device());
    const Array y = trainer.evaluate({{"x", {bytes, {1, 3, 1, 3}}}}).outputs.at("y");
    EXPECT_LT(relative_error(y.values, {0, 0.2F, 1, -0.4F, 0, 1.6F, -10, -8, 0}), 1e-3);
  }
}

TEST_P(KnownAnswers, AWarmUpRisesBeforeTheCosineFalls) {
  const Model model = loss_model([](const Scope& s) { return sum(s.input("x", {1}) * scalar(s, "w", 1)); });
  Trainer trainer = make_trainer(model, Sgd{.lr = 4, .schedule = Schedule::cosine(7, 4)}, {.batch = 1});
  for (const float rate : {1, 2, 3, 4, 4, 3, 1, 0}) EXPECT_NEAR(trainer.step(column({0})).learning_rate(), rate, 1e-6);
}

TEST_P(KnownAnswers, SgdFollowsPyTorchsFormulaOnACosine) {
  const Model model = loss_model([](const Scope& s) { return sum(s.input("x", {1}) * scalar(s, "w", 1)); });
  Trainer trainer = make_trainer(model, Sgd{0.1, 0.9, 0.01, Schedule::cosine(4)}, {.batch = 1});
  double weight = 1;
  double velocity = 0;
  for (int step = 0; step < 6; ++step) {
    const double rate = 0.05 * (1 + std::cos(M_PI * std::min(step, 4) / 4));
    velocity = 0.9 * velocity + 2 + 0.01 * weight;
    weight -= rate * velocity;
    EXPECT_NEAR(trainer.step(column({2})).learning_rate(), rate, 1e-7);
    EXPECT_NEAR(trainer.weight("w").values[0], weight, 1e-6);
  }
}

}  // namespace
}  // namespace snug::testing
