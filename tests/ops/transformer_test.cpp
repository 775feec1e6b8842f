#include <algorithm>

#include "snug/planner/plan_impl.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

SNUG_TEST_ON_EACH_DEVICE(TransformerOps);

Model sum_of_rows(const EmbeddingOptions& options) {
  return loss_model(
      [=](const Scope& s) { return sum(embedding(s / "table", s.input("ids", {2}, DType::i64), options)); });
}

TEST_P(TransformerOps, EmbeddingCountsEachPieceOnceAndSkipsThePadding) {
  for (const int64_t micro_batch : {3, 2, 1}) {
    Trainer trainer = make_trainer(sum_of_rows({.count = 5, .features = 1, .padding = 1}), Sgd{.lr = 0},
                                   {.batch = 3, .micro_batch = micro_batch});
    trainer.step(OwnedBatch().labels("ids", {3, 2}, {4, 4, 4, 4, 4, 4}));
    trainer.step(OwnedBatch().labels("ids", {3, 2}, {0, 1, 3, 0, 1, 0}));
    EXPECT_EQ(trainer.gradient("table.weight").values, (std::vector<float>{3, 0, 0, 1, 0})) << micro_batch;
  }
}

TEST_P(TransformerOps, AnIdOutsideTheTableIsRefused) {
  Trainer trainer = make_trainer(sum_of_rows({.count = 5, .features = 1}), Sgd{.lr = 0}, {.batch = 1});
  for (const int64_t id : {5, -1, -100}) {
    EXPECT_TRUE(contains(error_of([&] {
                           trainer.step(OwnedBatch().labels("ids", {1, 2}, {0, id}));
                         }),
                         std::to_string(id)));
  }
}

TEST_P(TransformerOps, AnIdMustBeInEveryTableThatReadsIt) {
  for (const std::array<int64_t, 2> counts : {std::array<int64_t, 2>{3, 5}, {5, 3}}) {
    const Model model = loss_model([&](const Scope& s) {
      const Value ids = s.input("ids", {2}, DType::i64);
      const Value first = embedding(s / "first", ids, {.count = counts[0], .features = 1});
      return sum(first + embedding(s / "second", ids, {.count = counts[1], .features = 1}));
    });
    Trainer trainer = make_trainer(model, Sgd{.lr = 0}, {.batch = 1});
    EXPECT_TRUE(contains(error_of([&] { trainer.step(OwnedBatch().labels("ids", {1, 2}, {2, 4})); }), "holds 4"));
  }
}

TEST_P(TransformerOps, AnOverflowLeavesNothingInAProductsAccumulator) {
  constexpr int64_t kWidth = 128;
  const Model model = loss_model([](const Scope& s) {
    return sum(linear(s.input("x", {kWidth}), s.parameter("w", {kWidth, kWidth}, Init::constant(0))));
  });
  Trainer trainer = make_trainer(model, Sgd{.lr = 0}, {.batch = 128, .precision = Precision::fp16, .micro_batch = 64});
  const auto step = [&](float x) {
    trainer.step(OwnedBatch().floats("x", {128, kWidth}, std::vector(128 * kWidth, x)));
  };
  step(1e6);
  step(1);
  EXPECT_EQ(trainer.gradient("w").values, std::vector<float>(kWidth * kWidth, 128));
}

TEST_P(TransformerOps, LayerNormKeepsTheVarianceOfLargeValues) {
  constexpr int64_t kWidth = 1024;
  const Model model =
      loss_model([](const Scope& s) { return mean(pow(layer_norm(s / "norm", s.input("x", {kWidth})), 2)); });
  std::vector<float> values = normal_values(kWidth, 1);
  for (float& value : values) value += 1000;
  EXPECT_NEAR(
      make_trainer(model, Sgd{.lr = 0}, {.batch = 1}).step(OwnedBatch().floats("x", {1, kWidth}, values)).loss(), 1,
      1e-3);
}

TEST_P(TransformerOps, CastingOnceAndRemakingGeluChangeNoBit) {
  for (const int64_t features : {16, 6}) {
    const Model model = models::bert_base({.classes = 3,
                                           .tokens = 5,
                                           .layers = 2,
                                           .heads = 2,
                                           .features = features,
                                           .mlp_features = 704,
                                           .vocabulary = 11});
    const auto train = [&](int64_t least) {
      Trainer trainer = make_trainer(model, Sgd{.lr = 0.1},
                                     {.batch = 4,
                                      .precision = Precision::bf16,
                                      .micro_batch = 2,
                                      .min_micro_batch = least,
                                      .recompute = least == 1});
      EXPECT_EQ(PlanImpl::of(trainer.plan()).step.slots_of(Role::copy).empty(), least == 2);
      const auto remakes = [](const Node& node) {
        return node.op->name().starts_with("gelu") && node.outputs.size() == 3;
      };
      EXPECT_EQ(std::ranges::count_if(PlanImpl::of(trainer.plan()).step.programs[Phase::piece].graph->nodes(), remakes),
                least == 1 ? 2 : 0);
      for (int step = 0; step < 3; ++step) trainer.step(OwnedBatch::random(trainer.fields(), 4, step));
      return weights_of(trainer);
    };
    expect_close(train(1), train(2), 0);
  }
}

TEST(TransformerShapes, ErrorsNameTheOpAndTheShapes) {
  const auto error = [](const std::function<Value(const Scope&, Value)>& build) {
    const Model model = loss_model([&](const Scope& s) { return sum(build(s / "block", s.input("x", {3, 4}))); });
    return error_of([&] { make_plan(model, Sgd(), open_device("cpu"), {.batch = 2}); });
  };
  EXPECT_TRUE(contains(error([](const Scope&, Value x) { return matmul(x, x); }),
                       "matmul: cannot multiply [2,3,4] by [2,3,4]"));
  EXPECT_TRUE(contains(error([](const Scope&, Value x) { return transpose(x, 0, 1); }), "holds the batch's samples"));
  EXPECT_TRUE(contains(error([](const Scope&, Value x) { return matmul(slice(x, 2, 0, 2), flatten(x)); }),
                       "holds the batch's samples"));
  EXPECT_TRUE(contains(error([](const Scope& s, Value x) {
                         return linear(x, s.parameter("weight", {4, 5}, {}));
                       }),
                       "block: linear: the weight [4,5] does not fit [2,3,4]"));
  EXPECT_TRUE(contains(error([](const Scope& s, Value x) { return embedding(s, x, {.count = 2, .features = 2}); }),
                       "block: embedding: the ids must be an input of int64"));
  EXPECT_TRUE(contains(error([](const Scope& s, Value x) {
                         return layer_norm(s, sum(x, {1, 2}));
                       }),
                       "block: layer_norm: axis 0 of [2] holds the batch's samples"));
}

}  // namespace
}  // namespace snug::testing
