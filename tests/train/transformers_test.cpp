// Attention's dropout, and what a budget does to a transformer.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/op_cases.h"

namespace snug::testing {
namespace {

SNUG_TEST_ON_EACH_DEVICE(Transformers);

// On Hopper, these reach its own kernels, Ampere's, Turing's and the plain ones.
struct Path {
  Precision precision;
  int architecture;
};
std::vector<Path> paths_of(const std::string& device) {
  if (device == "cpu") return {{Precision::fp32, 0}, {Precision::fp16, 0}};
  return {
      {Precision::fp16, 0}, {Precision::bf16, 0}, {Precision::fp16, 86}, {Precision::fp16, 75}, {Precision::fp32, 0}};
}

struct Trained {
  Tensors gradients;
  PlanSummary summary;
};

Trained run_bert(const Device& device, const PlanOptions& options) {
  const Model model = models::bert_base(
      {.tokens = 70, .layers = 3, .heads = 2, .features = 32, .mlp_features = 64, .vocabulary = 50, .positions = 80});
  Trainer trainer(make_plan(model, Sgd{.lr = 0}, device, options), device);
  std::vector<Field> fields = trainer.fields();
  std::ranges::find(fields, "attention_mask", &Field::name)->classes = 2;
  OwnedBatch batch = OwnedBatch::random(fields, options.batch - 1, 0);
  std::vector<int64_t>& mask = batch.label_tensors.at("attention_mask").second;
  for (size_t i = 0; i < mask.size(); ++i) mask[i] = i % 70 < 60 && i % 7 != 3 ? 1 : 0;
  EXPECT_TRUE(std::isfinite(trainer.step(batch).loss()));
  Trained outcome{{}, trainer.plan().summary()};
  for (const std::string& name : trainer.weight_names()) {
    // The softmax cancels the keys' bias, whose gradient is therefore only rounding.
    if (!name.ends_with("key.bias")) outcome.gradients[name] = trainer.gradient(name).values;
  }
  return outcome;
}

TEST_P(Transformers, RecomputingChangesNoBitAndASplitKeepsTheMasks) {
  for (const Path path : paths_of(GetParam())) {
    const Device device = open_device(GetParam(), {.architecture = path.architecture});
    PlanOptions options{.batch = 8, .precision = path.precision, .loss_scale = 1024, .check = true};
    const Trained plain = run_bert(device, options);
    EXPECT_EQ(plain.summary.recomputed_ops, 0);

    options.micro_batch = 3;
    const Trained split = run_bert(device, options);
    EXPECT_FALSE(split.summary.bit_equal);
    expect_close(split.gradients, plain.gradients, path.precision == Precision::fp32 ? 1e-4 : 3e-2);

    options.micro_batch = 0;
    options.min_micro_batch = options.batch;
    options.budget = Budget::minimum();
    options.offload = false;
    const Trained tight = run_bert(device, options);
    EXPECT_GT(tight.summary.recomputed_ops, 0);
    expect_close(tight.gradients, plain.gradients, 0);
  }
}

constexpr int64_t kTokens = 64;

// With equal scores and an identity matrix for values, the result is the mask, for two heads side by side.
Value show_mask(const Scope& s, const Values& x) {
  std::vector<float> identities(2 * kTokens * kTokens);
  for (int64_t i = 0; i < 2 * kTokens; ++i) identities[i / 2 * 2 * kTokens + i % 2 * kTokens + i / 2] = 1;
  const Value zeros = detach(x[0]) * 0;
  const Value values = x[0] - detach(x[0]) + s.constant({kTokens, 2 * kTokens}, identities);
  return attention(s, zeros, zeros, values, {.heads = 2, .mask = s.input("mask", {kTokens}) < 100, .dropout = 0.25F});
}

TEST_P(Transformers, DropoutIsEvenAndTheGradientHasTheSameMask) {
  const OpCase op{"mask", {{kTokens, 2 * kTokens}}, show_mask, 8};
  for (const Path path : paths_of(GetParam())) {
    OpRun run(op, open_device(GetParam(), {.architecture = path.architecture}), path.precision);
    const Tensors results = run.results(op.batch);
    const std::vector<float>& y = results.at("y");
    const auto count = static_cast<double>(y.size());
    EXPECT_NEAR(static_cast<double>(std::count(y.begin(), y.end(), 0.0F)) / count, 0.25, 0.01);
    EXPECT_NEAR(std::accumulate(y.begin(), y.end(), 0.0) * kTokens / count, 1, 0.02);
    // The next key, head, query and sample are dropped independently.
    for (const size_t apart : {int64_t{1}, kTokens, 2 * kTokens, 2 * kTokens * kTokens}) {
      double both = 0;
      for (size_t i = 0; i < y.size(); ++i) both += y[i] == 0 && y[(i + apart) % y.size()] == 0 ? 1 : 0;
      EXPECT_NEAR(both / count, 0.25 * 0.25, 0.005) << apart;
    }

    const std::vector<float> dy = OwnedBatch::random(run.trainer.fields(), op.batch, 1).float_tensors["probe"].values;
    std::vector<float> dv(y.size());
    for (int64_t i = 0; i < std::ssize(dv); ++i) {
      const int64_t sample = i / (2 * kTokens * kTokens) * 2 * kTokens * kTokens;
      const int64_t key = i / (2 * kTokens) % kTokens;
      const int64_t column = i % (2 * kTokens);
      for (int64_t row = sample; row < sample + 2 * kTokens * kTokens; row += 2 * kTokens) {
        dv[i] += y[row + column / kTokens * kTokens + key] * dy[row + column];
      }
    }
    EXPECT_LT(relative_error(results.at("grad x0"), dv), 1e-2);
    EXPECT_NE(run.results(op.batch).at("y"), y) << "the next step draws another mask";
  }
}

TEST(Attention, CudaPathOfOlderCardsMatchesItsCpuTwin) {
  if (!has_gpu()) GTEST_SKIP() << "no GPU";
  for (const OpCase& op : attention_op_cases()) {
    if (op.name != "attention_packed" && op.name != "attention_large") continue;
    expect_close(OpRun(op, open_device("cuda", {.architecture = 86}), Precision::fp16).results(op.batch),
                 OpRun(op, open_device("cpu"), Precision::fp16).results(op.batch), 4e-3);
  }
}

TEST_P(Transformers, SegmentsOfIntegersAreToldApartBeyondAFloatsPrecision) {
  // With equal scores, each token gets the mean of its segment.
  const Model model([](const Scope& s) {
    const Value x = s.input("x", {4, 1}) * s.parameter("gain", {8}, Init::constant(1));
    const Value y = attention(s, x * 0, x, x, {.segments = s.input("segments", {4}, DType::i64)});
    return ModelResult{{{"y", mean(y, {2})}}, {{"loss", sum(y)}}};
  });
  Trainer trainer = make_trainer(model, Sgd{.lr = 0}, {.batch = 1, .watch = {"y"}});
  constexpr int64_t kLarge = 1 << 30;
  trainer.step(
      OwnedBatch().floats("x", {1, 4, 1}, {1, 2, 5, 8}).labels("segments", {1, 4}, {kLarge, kLarge + 1, kLarge, -3}));
  EXPECT_LT(relative_error(trainer.watched("y").values, {3, 2, 3, 8}), 1e-6);
}

TEST(Attention, MemoryGrowsOnlyWithTheLength) {
  for (const char* device : {"cpu", "t4", "rtx3060", "h100"}) {
    const auto arena = [&](int64_t tokens) {
      const Model model = loss_model([&](const Scope& s) {
        const Value x = linear(s / "in", s.input("x", {tokens, 8}), {.features = 256});
        const Value shared = slice(x, 2, 0, 128);
        const Value bias = s.parameter("bias", {2, 1, tokens}, {});
        return sum(attention(s, x, shared, shared, {.heads = 2, .causal = true, .key_heads = 1, .bias = bias}));
      });
      return make_plan(model, Sgd{}, open_device(device), {.batch = 1, .budget = Budget::unlimited()})
          .summary()
          .arena_bytes;
    };
    EXPECT_LT(arena(65536), 4.1 * arena(16384)) << device;
  }
}

TEST(Attention, ReadsPackedOperandsWhereTheyLie) {
  const Model model = loss_model([](const Scope& s) {
    const Value all = linear(s, s.input("x", {5, 8}), {.features = 24});
    return sum(attention(s, slice(all, 2, 8, 16), slice(all, 2, 16, 24), slice(all, 2, 0, 8)));
  });
  const Device device = open_device("cpu");
  Trainer trainer(make_plan(model, Sgd{.lr = 0}, device, {.batch = 2}), device);
  std::vector<std::string> ops;
  for (const OpProfile& op : trainer.profile_step(OwnedBatch::random(trainer.fields(), 2, 0))) ops.push_back(op.op);
  EXPECT_EQ(std::ranges::count(ops, "attention_gradient"), 1);
  EXPECT_EQ(std::ranges::count(ops, "section") + std::ranges::count(ops, "concat"), 0);
}

TEST(Attention, NamesWhatDoesNotFit) {
  const auto error = [](const Shape& queries, const Shape& keys, const Shape& mask, AttentionOptions options) {
    const Model model = loss_model([&](const Scope& s) {
      const Value k = s.input("k", keys);
      options.mask = s.input("mask", mask);
      return sum(attention(s / "self", s.input("q", queries), k, k, options));
    });
    return error_of([&] { make_evaluation_plan(model, open_device("cpu"), {.batch = 2}); });
  };
  EXPECT_TRUE(contains(error({8}, {5, 8}, {5}, {}), "self: attention: needs [samples,tokens,features], not [2,8]"));
  EXPECT_TRUE(contains(error({3, 8}, {5, 6}, {5}, {}), "differ in more than their tokens"));
  EXPECT_TRUE(contains(error({3, 8}, {5, 8}, {5}, {.heads = 3}), "3 heads do not divide 8 features"));
  EXPECT_TRUE(contains(error({3, 8}, {5, 8}, {3}, {}), "the mask must be [samples,keys], which is [2,5], not [2,3]"));
  EXPECT_TRUE(contains(error({3, 8}, {5, 8}, {5}, {.dropout = 2}), "dropout 2 is outside 0 to 1"));
  EXPECT_TRUE(
      contains(error({3, 8}, {5, 6}, {5}, {.heads = 4, .key_heads = 3}), "3 key heads do not divide the 4 heads"));
  EXPECT_TRUE(
      contains(error({3, 8}, {5, 8}, {5}, {.heads = 4, .key_heads = 2}), "need 4 features, but the keys are [2,5,8]"));
  EXPECT_TRUE(contains(error({3, 8}, {5, 8}, {5}, {.window = -1}), "the window must be positive"));
  EXPECT_TRUE(contains(error({3, 8}, {5, 8}, {5}, {.scale = 0}), "the scale must be positive and finite, not 0"));

  const auto error_with = [](Value AttentionOptions::*option, const Shape& shape, int64_t keys) {
    const Model model = loss_model([&](const Scope& s) {
      AttentionOptions options{.heads = 2};
      options.*option = s.input("option", shape);
      return sum(attention(s, s.input("q", {3, 8}), s.input("k", {keys, 8}), s.input("v", {keys, 8}), options));
    });
    return error_of([&] { make_evaluation_plan(model, open_device("cpu"), {.batch = 2}); });
  };
  EXPECT_TRUE(contains(error_with(&AttentionOptions::segments, {5}, 5), "as many keys as queries"));
  EXPECT_TRUE(contains(error_with(&AttentionOptions::segments, {4}, 3), "which is [2,3], not [2,4]"));
  EXPECT_TRUE(contains(error_with(&AttentionOptions::bias, {2, 5, 3}, 5), "the bias [2,2,5,3] does not broadcast"));
  // Its samples would be taken for the heads.
  EXPECT_TRUE(contains(error_with(&AttentionOptions::bias, {3, 5}, 5), "[samples,heads,queries,keys] = [2,2,3,5]"));
}

}  // namespace
}  // namespace snug::testing
