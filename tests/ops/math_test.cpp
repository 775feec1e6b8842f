// What the case list cannot show: types, sums over a split batch, infinities, and refusals.

#include <cmath>

#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

SNUG_TEST_ON_EACH_DEVICE(Math);

using Loss = std::function<Value(const Scope&, Value x, Value w)>;

// Of the input "x", one number for each sample, and the weight "w", which is 2.
Model model_of(const Loss& loss) {
  return loss_model(
      [=](const Scope& s) { return loss(s, s.input("x", {1}), s.parameter("w", {}, Init::constant(2))); });
}

OwnedBatch column_of(const std::vector<float>& x) { return OwnedBatch().floats("x", {std::ssize(x), 1}, x); }

static_assert(!std::is_constructible_v<bool, decltype(Value() < 0)>, "`if (x < 0)` would always be taken");

TEST(MathTypes, OnlyWhatNetworksAreMadeOfStaysFp16) {
  const Model model = loss_model([](const Scope& s) {
    const Value x = linear(s / "fc", s.input("x", {4}), {.features = 4});
    const Value bias = s.parameter("bias", {4}, {});
    for (const Value kept : {x + x, x * bias, x * exp(bias), silu(x), abs(x), clamp(x, 0, 6), where(x > 0, x, 0)})
      EXPECT_EQ(kept.dtype(), DType::f16);
    for (const Value widened :
         std::vector{x - x, x * 2, x / x, sigmoid(x), exp(x), pow(x, 2), softmax(x), sum(x, {1}), x * mean(x),
                     x + s.constant({}, {1333}), minimum(x, s.input("x", {4})), mse_loss(x, x)})
      EXPECT_EQ(widened.dtype(), DType::f32);
    return sum(x);
  });
  make_plan(model, {}, open_device("cpu"), {.batch = 2, .precision = Precision::fp16});
}

TEST_P(Math, ASumOfInputsCoversTheBatchInEveryPiece) {
  // The second total needs the first, and "count" is read nowhere else.
  const Model model = model_of([](const Scope& s, Value x, Value w) {
    const Value centred = x - mean(x, {0});
    return sum(w * centred * x) / mean(centred * centred) / (1 + sum(s.input("count", {}, DType::u8)));
  });
  for (const int64_t piece : {5, 2, 1}) {
    Trainer trainer = make_trainer(model, {}, {.batch = 5, .micro_batch = piece});
    const OwnedBatch x = column_of({1, 2, 4, 9});
    const std::vector<uint8_t> count{1, 0, 200, 54};
    Batch batch = x;
    EXPECT_TRUE(contains(error_of([&] { trainer.step(batch); }), "lacks the model's input 'count'"));
    batch.emplace("count", TensorView(count, {4}));
    EXPECT_FLOAT_EQ(trainer.step(batch).loss(), 2.0F * 4 / 256);
    EXPECT_FLOAT_EQ(trainer.gradient("w").values[0], 4.0F / 256);
    EXPECT_EQ(report(trainer.plan()).find("one micro-batch at a time"), std::string::npos);
  }
}

TEST_P(Math, ASumOfInputsThatIsJoinedToAWeightCoversTheBatch) {
  const Model model = model_of([](const Scope&, Value x, Value w) {
    return sum(concat({mean(x, {0}, true), reshape(w, {1, 1})}) * x);
  });
  Trainer trainer = make_trainer(model, {}, {.batch = 3, .micro_batch = 2});
  EXPECT_FLOAT_EQ(trainer.step(column_of({1, 2, 6})).loss(), (3 + 2) * 9);
  EXPECT_FLOAT_EQ(trainer.gradient("w").values[0], 9);
}

TEST_P(Math, ATermThatIgnoresTheSamplesCountsOnce) {
  const Model model = model_of([](const Scope&, Value x, Value w) { return 10 - mean(w * x) + w * w; });
  Trainer trainer = make_trainer(model, {}, {.batch = 3, .micro_batch = 2});
  EXPECT_FLOAT_EQ(trainer.step(column_of({1, 2, 6})).loss(), 8);
  EXPECT_FLOAT_EQ(trainer.gradient("w").values[0], 1);
}

TEST_P(Math, ACoupledLossThatIsSplitOnRequestWeighsEachPiecesOwnByItsSamples) {
  const Model model = model_of([](const Scope&, Value x, Value w) { return pow(mean(w * x), 2); });
  Trainer trainer = make_trainer(model, {}, {.batch = 3, .micro_batch = 2});
  EXPECT_FLOAT_EQ(trainer.step(column_of({1, 2, 6})).loss(), (2 * 9 + 144) / 3.0F);
  EXPECT_FLOAT_EQ(trainer.gradient("w").values[0], (2 * 9 + 144) / 3.0F);
  EXPECT_TRUE(contains(report(trainer.plan()),
                       "'after w: pow of a sum over samples' and its like see one micro-batch at a time"));
}

TEST_P(Math, DroppedElementsLeakNoNaN) {
  const Model model =
      model_of([](const Scope&, Value x, Value w) { return sum(where(x > 0, w * log(w * x) + sqrt(w * x), 0)); });
  Trainer trainer = make_trainer(model, {}, {.batch = 5});
  EXPECT_FLOAT_EQ(trainer.step(column_of({0, -1, 0.5})).loss(), 1);
  EXPECT_FLOAT_EQ(trainer.gradient("w").values[0], 1.25F);
}

TEST_P(Math, PaddingMeetsNoZeroToDivideBy) {
  const Model model = loss_model([](const Scope& s) {
    const Value scaled = s.input("x", {1, 1, 1}) / s.constant({2, 1}, {1, 2}) / s.constant({2, 1, 1}, {1, 4});
    return sum(conv2d(s / "conv", log(scaled + s.constant({2, 1}, {0, 0})), {.channels = 1}));
  });
  Trainer trainer = make_trainer(model, {}, {.batch = 3});
  EXPECT_FALSE(trainer.step(OwnedBatch().floats("x", {1, 1, 1, 1}, {1})).skipped());
  EXPECT_LT(relative_error(trainer.gradient("conv.weight").values, {-std::log(2.0F), -std::log(32.0F)}), 1e-6);
}

TEST_P(Math, DetachStopsTheGradient) {
  const Model model = model_of([](const Scope&, Value x, Value w) { return sum(w * detach(w * x)); });
  Trainer trainer = make_trainer(model, {}, {.batch = 1});
  EXPECT_EQ(trainer.step(column_of({3})).loss(), 12);
  EXPECT_EQ(trainer.gradient("w").values[0], 6);
}

TEST_P(Math, ClampAndItsKinLetNaNThrough) {
  const Model model =
      model_of([](const Scope&, Value x, Value w) { return sum(minimum(maximum(0, clamp(w * x, 0, 1)), 1)); });
  EXPECT_TRUE(std::isnan(make_trainer(model, {}, {.batch = 1}).step(column_of({NAN})).loss()));
}

TEST_P(Math, AComputedIndexOutOfRangeGivesNaNAndChangesNoWeight) {
  for (const bool by_one_hot : {false, true}) {
    Trainer trainer =
        make_trainer(model_of([&](const Scope& s, Value x, Value w) {
                       const Value table = s.constant({3}, {10, 20, 30});
                       return sum(w) * sum(by_one_hot ? one_hot(x - 1, 3) * table : gather(table, 0, x - 1));
                     }),
                     Sgd{.lr = 1e-3}, {.batch = 4});
    const float weight = trainer.weight("w").values[0];
    EXPECT_EQ(trainer.evaluate(column_of({1, 3, -99})).loss, weight * 40);  // -100 is ignored
    for (const float outside : {0.F, 4.F}) EXPECT_TRUE(std::isnan(trainer.step(column_of({2, outside})).loss()));
    EXPECT_EQ(trainer.weight("w").values[0], weight);
  }
}

TEST(MathErrors, NameTheOpAndTheCause) {
  const std::vector<std::pair<std::function<Value(const Scope&, Value)>, std::string>> cases{
      {[](const Scope&, Value x) {
         return reshape(x, {-1, 3});
       },
       "reshape: [-1,3] must keep the samples' axis of [2,6]"},
      {[](const Scope&, Value x) {
         return reshape(x, {2, 4, -1});
       },
       "reshape: [2,6] does not fit [2,4,-1]"},
      {[](const Scope&, Value x) { return softmax(x, 0); }, "softmax: axis 0 of [2,6] holds the batch's samples"},
      {[](const Scope&, Value x) { return slice(x, 1, 4, 7); }, "slice: 4 to 7 is not a part of axis 1 of [2,6]"},
      {[](const Scope&, Value x) { return gather(x, 1, sum(x, {1})); },
       "gather: [2,6] and [2] differ in more than axis 1"},
      {[](const Scope&, Value x) { return one_hot(x, 0); }, "one_hot: the axis must have 1 to 16777216 places, not 0"},
      {[](const Scope&, Value x) { return sum(x, {1}) - sum(x, {1}, true); },
       "subtract: [2] and [2,1] do not line up on the samples' axis"},
      {[](const Scope&, Value x) { return mse_loss(x, sum(x, {1}, true)); }, "mse_loss: [2,6] and [2,1] differ"},
      {[](const Scope&, Value) { return minimum(1, 2); }, "minimum: needs a Value, not only numbers"},
      {[](const Scope& s, Value) {
         return s.constant({3}, {1, 2});
       },
       "constant: 2 values do not fill the shape [3]"},
      {[](const Scope& s, Value) { return s.parameter("p", {}, Init::values({})); },
       "p: 0 values do not fill the shape []"},
  };
  for (const auto& bad : cases) {
    const Model model = loss_model([&](const Scope& s) { return sum(bad.first(s, s.input("x", {6}))); });
    EXPECT_EQ(error_of([&] { make_plan(model, {}, open_device("cpu"), {.batch = 2}); }), bad.second);
  }
}

}  // namespace
}  // namespace snug::testing
