#include <cmath>

#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

SNUG_TEST_ON_EACH_DEVICE(BatchNorm);

Model normalised(const Shape& sample, const BatchNormOptions& options = {}, DType dtype = DType::f32) {
  return Model([=](const Scope& s) {
    const Value y = batch_norm(s / "bn", cast(s.input("x", sample), dtype), options);
    return ModelResult{{{"y", y}}, {{"loss", mean(y * s.input("probe", sample))}}};
  });
}

OwnedBatch column(const std::vector<float>& x, std::vector<float> probe = {}) {
  probe.resize(x.size(), 1);
  return OwnedBatch().floats("x", {std::ssize(x), 1}, x).floats("probe", {std::ssize(x), 1}, probe);
}

TEST_P(BatchNorm, NeverSplitsWithoutLeave) {
  Trainer trainer = make_trainer(normalised({1}), {}, {.batch = 4, .budget = Budget::minimum(), .watch = {"y"}});
  trainer.step(column({0, 2, 10, 12}));
  EXPECT_LT(relative_error(trainer.watched("y").values, {-1.177F, -0.784F, 0.784F, 1.177F}), 1e-3);
}

TEST_P(BatchNorm, MovesRunningStatisticsOncePerPieceWhenSplit) {
  Trainer trainer = make_trainer(normalised({1}), {}, {.batch = 4, .micro_batch = 2});
  trainer.step(column({0, 2, 10, 12}));
  EXPECT_NEAR(trainer.weight("bn.running_mean").values[0], 0.9 * 0.1 + 1.1, 1e-6);
  EXPECT_EQ(trainer.weight("bn.num_batches_tracked").values[0], 2);
}

TEST_P(BatchNorm, OneValuePerChannelLeavesRunningStatisticsAlone) {
  Trainer trainer = make_trainer(normalised({1}), {}, {.batch = 4});
  const Step step = trainer.step(column({5}));
  EXPECT_EQ(step.loss(), 0);
  EXPECT_FALSE(step.skipped());
  EXPECT_EQ(trainer.weight("bn.running_mean").values[0], 0);
  EXPECT_EQ(trainer.weight("bn.running_var").values[0], 1);
}

TEST_P(BatchNorm, EveryNormOfAConstantGivesZero) {
  const Model model([](const Scope& s) {
    const Value x = s.input("x", {3, 5, 7});
    const Value y = concat({flatten(batch_norm(s / "bn", x)),
                            flatten(max_pool2d(relu(batch_norm(s / "pooled", x)), {.kernel = 3, .stride = 2})),
                            flatten(group_norm(s / "gn", x, {.groups = 1})), layer_norm(s / "ln", flatten(x))},
                           1);
    return ModelResult{{{"y", y}}, {{"loss", mean(y)}}};
  });
  for (const float constant : {2020.7F, -2020.7F, 1.7e12F}) {
    Trainer trainer = make_trainer(model, {}, {.batch = 3, .watch = {"y"}});
    trainer.step(OwnedBatch().floats("x", {3, 3, 5, 7}, std::vector(315, constant)));
    const std::vector<float> y = trainer.watched("y").values;
    EXPECT_EQ(y, std::vector<float>(y.size())) << constant;
    EXPECT_FLOAT_EQ(trainer.weight("bn.running_var").values[0], 0.9F);
  }
}

TEST_P(BatchNorm, EvaluationUsesRunningStatistics) {
  Trainer trainer = make_trainer(normalised({1}), Sgd{.lr = 0}, {.batch = 2});
  trainer.step(column({0, 2}));
  const float deviation = std::sqrt(1.1F + 1e-5F);
  EXPECT_LT(relative_error(trainer.evaluate(column({3})).outputs.at("y").values, {2.9F / deviation}), 1e-6);
  EXPECT_FLOAT_EQ(trainer.weight("bn.running_mean").values[0], 0.1F);
}

TEST_P(BatchNorm, GradientsNeverDivideByGamma) {
  const Model model = loss_model([](const Scope& s) {
    const Value x = s.input("x", {1});
    return sum(relu(batch_norm(s / "bn", x + s.parameter("x", x.shape(), {}))) * s.input("probe", {1}));
  });
  // x = (-1, 0, 1) normalises to sqrt(1.5) x. With beta = 2 every ReLU is open, and dy = (0, 0, 1).
  const float root = std::sqrt(1.5F);
  for (const float gamma : {-1.0F, 0.0F, 1e-8F}) {
    Trainer trainer = make_trainer(model, {}, {.batch = 3, .budget = Budget::minimum()});
    trainer.set_weight("bn.weight", std::array{gamma});
    trainer.set_weight("bn.bias", std::array{2.0F});
    trainer.step(column({-1, 0, 1}, {0, 0, 1}));
    EXPECT_NEAR(trainer.gradient("bn.weight").values[0], root, 1e-4);
    EXPECT_NEAR(trainer.gradient("bn.bias").values[0], 1, 1e-6);
    EXPECT_LT(relative_error(trainer.gradient("x").values, {gamma * root / 6, -gamma * root / 3, gamma * root / 6}),
              1e-3);
  }
}

TEST_P(BatchNorm, FusedPoolingLetsNaNThroughFromEveryTap) {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    const Model model([=](const Scope& s) {
      const Value y = max_pool2d(relu(batch_norm(s / "bn", cast(s.input("x", {1, 2, 2}), dtype))), {.kernel = 2});
      return ModelResult{{{"y", y}}, {{"loss", mean(y)}}};
    });
    Trainer trainer = make_trainer(model, {}, {.batch = 5, .freeze_norm = true});
    std::vector<float> x(20, 1);
    for (size_t tap = 0; tap < 4; ++tap) x[4 * tap + tap] = NAN;
    const std::vector<float> y = trainer.evaluate(OwnedBatch().floats("x", {5, 1, 2, 2}, x)).outputs.at("y").values;
    for (size_t tap = 0; tap < 4; ++tap) EXPECT_TRUE(std::isnan(y[tap])) << to_string(dtype) << " at tap " << tap;
    EXPECT_NEAR(y[4], 1, 1e-4);
  }
}

TEST_P(BatchNorm, VarianceSurvivesALargeMean) {
  for (const DType dtype : {DType::f32, DType::f16}) {
    for (const Shape& sample : {Shape{1}, Shape{8, 2, 2}, Shape{3, 16, 16}, Shape{64, 8, 8}}) {
      Trainer trainer = make_trainer(normalised(sample, {.momentum = 1}, dtype), {}, {.batch = 1024});
      OwnedBatch batch = OwnedBatch::random(trainer.fields(), 1024, 3);
      std::vector<float>& x = batch.float_tensors["x"].values;
      for (float& value : x) value = 1000 + std::round(2 * value) / 2;  // which FP16 holds exactly
      trainer.step(batch);

      const int64_t pixels = element_count(sample) / sample[0];
      const auto count = static_cast<double>(1024 * pixels);
      double sum = 0;
      double squares = 0;
      for (int64_t i = 0; i < 1024 * pixels; ++i) {
        const double offset = x[i / pixels * element_count(sample) + i % pixels] - 1000;
        sum += offset;
        squares += offset * offset;
      }
      const double variance = (squares - sum * sum / count) / (count - 1);
      EXPECT_NEAR(trainer.weight("bn.running_var").values[0], variance, 1e-3 * variance) << to_string(sample);
    }
  }
}

TEST_P(BatchNorm, FoldedVarianceSurvivesALargeMean) {
  const Model model = loss_model([](const Scope& s) {
    return mean(batch_norm(s / "bn", conv2d(s / "conv", s.input("x", {64, 4, 4}), {.channels = 128}), {.momentum = 1}));
  });
  for (const Precision precision : {Precision::fp32, Precision::fp16}) {
    std::array<std::vector<float>, 2> variances;
    for (const bool shifted : {false, true}) {
      // Unshifted and unfolded in FP32 is the reference.
      Trainer trainer = make_trainer(model, {},
                                     {.batch = 64,
                                      .precision = shifted ? precision : Precision::fp32,
                                      .fold = shifted ? Fold::always : Fold::never});
      OwnedBatch batch = OwnedBatch::random(trainer.fields(), 64, 3);
      for (float& value : batch.float_tensors["x"].values) value = (shifted ? 1000 : 0) + std::round(2 * value) / 2;
      trainer.step(batch);
      variances.at(shifted ? 1 : 0) = trainer.weight("bn.running_var").values;
    }
    EXPECT_LT(relative_error(variances[1], variances[0]), 1e-3);
  }
}

}  // namespace
}  // namespace snug::testing
