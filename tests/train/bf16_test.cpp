#include <cmath>

#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

SNUG_TEST_ON_EACH_DEVICE(Bf16);

constexpr Precision kBf16 = Precision::bf16;

Model single_weight() {
  return loss_model(
      [](const Scope& s) { return sum(linear(s / "fc", s.input("x", {1}), {.features = 1, .bias = false})); });
}

OwnedBatch single_input(float x) { return OwnedBatch().floats("x", {1, 1}, {x}); }

TEST_P(Bf16, TheLossFallsAndTheScaleStaysAtOne) {
  const Model model = loss_model([](const Scope& s) {
    const Value x = conv2d(s / "conv", s.input("x", {3, 6, 6}), {.channels = 8, .kernel = 3});
    const Value logits = linear(s / "fc", flatten(relu(batch_norm(s / "bn", x))), {.features = 5});
    return cross_entropy(logits, s.input("labels", {}, DType::i64));
  });
  Trainer trainer = make_trainer(model, Sgd{.lr = 0.05}, {.batch = 8, .precision = kBf16});
  const OwnedBatch batch = OwnedBatch::random(trainer.fields(), 8, 0);
  const float first = trainer.step(batch).loss();
  for (int step = 0; step < 510; ++step) trainer.step(batch);  // FP16's scale would have doubled by now
  const Step last = trainer.step(batch);
  EXPECT_LT(last.loss(), 0.01 * first);
  EXPECT_EQ(last.loss_scale(), 1);
}

TEST_P(Bf16, ValuesFarOutsideFp16sRangeSurvive) {
  Trainer trainer = make_trainer(single_weight(), Sgd{.lr = 0}, {.batch = 1, .precision = kBf16});
  for (const float x : {0x1p60F, 0x1p-60F}) {
    EXPECT_FALSE(trainer.step(single_input(x)).skipped());
    EXPECT_EQ(trainer.gradient("fc.weight").values[0], x);
  }
}

TEST_P(Bf16, AStepThatIsNotFiniteIsSkippedAndSeveralStopTheRun) {
  Trainer trainer = make_trainer(single_weight(), Sgd{.lr = 0.1}, {.batch = 1, .precision = kBf16});
  const Tensors before = weights_of(trainer);
  EXPECT_TRUE(trainer.step(single_input(INFINITY)).skipped());
  EXPECT_EQ(weights_of(trainer), before);
  EXPECT_EQ(trainer.step(single_input(1)).loss_scale(), 1);
  const std::string error = error_of<Error>([&] {
    for (int step = 0; step < 10; ++step) trainer.step(single_input(NAN));
  });
  EXPECT_TRUE(contains(error, "comes from the batch itself"));
}

TEST_P(Bf16, MeetsFp16InFp32AndAnInputReadAsBothKeepsItsPrecision) {
  const Model model = loss_model([](const Scope& s) {
    const Value x = s.input("x", {1});
    const Value difference = cast(x, DType::f16) - cast(x, DType::bf16);
    EXPECT_EQ((cast(x, DType::f16) + cast(x, DType::bf16)).dtype(), DType::f32);
    const Value through_both = cast(cast(s.parameter("w", {}, Init::constant(3)), DType::f16), DType::bf16);
    return sum(difference * through_both);
  });
  Trainer trainer = make_trainer(model, {}, {.batch = 1, .precision = kBf16});
  EXPECT_EQ(trainer.step(single_input(1 + 0x1p-10F)).loss(), 3 * 0x1p-10F);
}

TEST(Bf16Types, ACustomOpGetsItOnlyIfItSaysSo) {
  const Model model = loss_model([](const Scope& s) {
    const Value x = linear(s / "fc", s.input("x", {4}), {.features = 4});
    EXPECT_EQ((CustomOp{.name = "old", .fp16 = true}({x}).dtype()), DType::f32);
    EXPECT_EQ((CustomOp{.name = "new", .bf16 = true}({x}).dtype()), DType::bf16);
    return sum(x);
  });
  make_plan(model, {}, open_device("cpu"), {.batch = 2, .precision = kBf16});
}

TEST(Bf16Plans, TakeTheMemoryOfFp16AndNeedAmpere) {
  const auto peak = [](const char* device, Precision precision) {
    const Model model = models::resnet18({.size = 32});
    return make_evaluation_plan(model, open_device(device), {.batch = 8, .precision = precision}).summary().peak_bytes;
  };
  EXPECT_EQ(peak("a100", kBf16), peak("a100", Precision::fp16));
  EXPECT_TRUE(contains(error_of([&] { peak("t4", kBf16); }), "8.0 or later, and Tesla T4 has 7.5; use FP16"));
}

}  // namespace
}  // namespace snug::testing
