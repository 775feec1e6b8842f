// SNUG_LAYOUTS and SNUG_FIRST_LAYOUT choose the seeds for a long run.
#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "snug/models/decoder.h"
#include "snug/planner/plan_impl.h"
#include "tests/support/random_layouts.h"

namespace snug::testing {
namespace {

SNUG_TEST_ON_EACH_DEVICE(RandomLayouts);

TEST_P(RandomLayouts, FusedKernelsGiveWhatPlainArithmeticDoes) {
  const uint64_t first = setting("SNUG_FIRST_LAYOUT", 0);
  for (uint64_t seed = first; seed < first + setting("SNUG_LAYOUTS", 40); ++seed) {
    const OpCase op = random_layout_case(seed);
    SCOPED_TRACE(op.name);
    for (const Precision precision : {Precision::fp32, seed % 2 ? Precision::fp16 : Precision::bf16}) {
      OpRun fused(op, device(), precision);
      const Tensors results = fused.results(op.batch);
      const Tensors apart = OpRun(op, open_device("cpu"), precision, false).results(op.batch);
      expect_close(results, apart, precision == Precision::fp32 ? 1e-4 : 2e-2);
      if (precision != Precision::fp32) continue;
      const OwnedBatch batch = OwnedBatch::random(fused.trainer.fields(), op.batch, 1);
      EXPECT_LT(relative_error(results.at("y"), random_layout_result(seed, batch.float_tensors.at("x0").values)), 1e-5);
    }
  }
}

using Network = std::function<Value(const Scope&, Value)>;

Plan h100_plan(const Shape& sample, const Network& network) {
  const Network classify = [=](const Scope& s, Value x) {
    return linear(s / "fc", flatten(mean(network(s, x), {2})), {.features = 8});
  };
  return make_plan(classifier(sample, classify), Sgd{}, open_device("h100"),
                   {.batch = 64, .budget = Budget::unlimited()});
}

// Those whose first output has at least so many elements.
std::vector<std::string> large_launches(const Plan& plan, int64_t elements) {
  const Program& program = PlanImpl::of(plan).step.programs[Phase::piece];
  std::vector<std::string> names;
  for (const Launch& launch : program.launches) {
    const Node& node = program.graph->nodes()[launch.node];
    if (type_of(node.outputs[0]).elements() >= elements) names.emplace_back(node.op->name());
  }
  return names;
}

Network mlp(const std::function<Value(Value)>& activation) {
  return [=](const Scope& s, Value x) {
    for (int i = 0; i < 4; ++i)
      x = x + linear(s / i / "down", activation(linear(s / i / "up", x, {.features = 1024})), {.features = 256});
    return x;
  };
}

TEST(Fusion, AnActivationWrittenFromOpsCostsWhatABuiltInOneDoes) {
  const Plan built_in = h100_plan({512, 256}, mlp(gelu));
  const ElementwiseOp mish{"mish", [](const Scalars& x) { return x[0] * tanh(log1p(exp(x[0]))); }};
  for (const Plan& written : {h100_plan({512, 256}, mlp([&](Value y) { return mish({y}); })),
                              h100_plan({512, 256}, mlp([](Value y) {
                                          return 0.5 * y * (1 + tanh(0.7978845608 * (y + 0.044715 * pow(y, 3))));
                                        }))}) {
    EXPECT_EQ(large_launches(written, 64 * 512 * 1024).size(), large_launches(built_in, 64 * 512 * 1024).size());
    EXPECT_LE(written.summary().arena_bytes, built_in.summary().arena_bytes * 1.01);
  }
}

TEST(Fusion, WideningArithmeticKeepsNoMoreThanWithCasts) {
  using Narrow = std::function<Value(Value)>;
  const std::vector<std::function<Value(const Scope&, Value, Value, const Narrow&)>> blocks{
      [](const Scope&, Value, Value y, const Narrow& narrow) { return relu(narrow(y * 0.5)); },
      [](const Scope&, Value x, Value y, const Narrow& narrow) { return relu(x + narrow(y * 0.5)); },
      [](const Scope&, Value x, Value y, const Narrow& narrow) { return x * narrow(sigmoid(y)); },
      [](const Scope& s, Value, Value y, const Narrow& narrow) { return relu(batch_norm(s / "bn", narrow(y * 0.5))); },
      [](const Scope& s, Value x, Value y, const Narrow& narrow) {
        return group_norm(s / "norm", x + y * narrow(sigmoid(global_avg_pool2d(y))));
      }};
  for (size_t kind = 0; kind < blocks.size(); ++kind) {
    const auto arena = [&](const Narrow& narrow) {
      const Network network = [&](const Scope& s, Value x) {
        x = conv2d(s / "stem", x, {.channels = 64});
        for (int i = 0; i < 16; ++i)
          x = blocks[kind](s / i, x, conv2d(s / i, x, {.channels = 64, .kernel = 3, .padding = 1}), narrow);
        return conv2d(s / "head", x, {.channels = 8});
      };
      return static_cast<double>(h100_plan({8, 64, 64}, network).summary().arena_bytes);
    };
    EXPECT_LE(arena([](Value x) { return x; }), 1.1 * arena([](Value x) { return cast(x, DType::f16); })) << kind;
  }
}

TEST(Fusion, AResidualStreamWithScaledBranchesStaysNarrowAndIsNotCopied) {
  const Plan plan = h100_plan({8, 8, 256}, [](const Scope& s, Value x) {
    x = linear(s / "stem", x, {.features = 256});
    for (int i = 0; i < 6; ++i) x = x + 0.5 * linear(s / i, layer_norm(s / i / "norm", x), {.features = 256});
    return linear(s / "head", layer_norm(s / "norm", x), {.features = 256});
  });
  const Program& program = PlanImpl::of(plan).step.programs[Phase::piece];
  int wide = 0;
  for (const Launch& launch : program.launches) {
    for (const Value made : program.graph->nodes()[launch.node].outputs)
      wide += made.dtype() == DType::f32 && type_of(made).elements() == 64 * 8 * 8 * 256;
  }
  EXPECT_EQ(wide, 0);
}

TEST(Fusion, PermutingAndJoiningCopyNothing) {
  const Plan plan = h100_plan({32, 16, 16}, [](const Scope& s, Value x) {
    std::vector features{conv2d(s / "stem", x, {.channels = 32})};
    for (int i = 0; i < 4; ++i) {
      const Value tokens = permute(relu(batch_norm(s / i / "bn", concat(features))), {0, 2, 3, 1});
      features.push_back(
          permute(linear(s / i / "fc", layer_norm(s / i / "norm", tokens), {.features = 32}), {0, 3, 1, 2}));
    }
    return features.back();
  });
  const std::vector<std::string> names = large_launches(plan, 64 * 32 * 16 * 16);
  EXPECT_EQ(std::ranges::count(names, "concat") + std::ranges::count(names, "reorder"), 0);
}

TEST(Fusion, AnOddVocabularyIsPaddedAndNeverCopied) {
  const Model model = loss_model([](const Scope& s) {
    const Value logits = linear(s / "head", s.input("x", {128, 64}), {.features = 5001});
    return cross_entropy(transpose(logits, 1, 2), s.input("labels", {128}, DType::i64));
  });
  const Plan plan = make_plan(model, Sgd{}, open_device("h100"), {.batch = 16, .budget = Budget::unlimited()});
  EXPECT_EQ(large_launches(plan, 16 * 128 * 5001), (std::vector<std::string>{"linear", "cross_entropy_gradient"}));
  EXPECT_EQ(large_launches(plan, 16 * 128 * 5008).size(), 2);
}

TEST(Fusion, OddChannelsOfAPointwiseConvolutionArePadded) {
  const Model model = loss_model([](const Scope& s) {
    return mean(tanh(conv2d(s / "mix", s.input("x", {64, 32, 32}), {.channels = 129})));
  });
  const Plan plan = make_plan(model, Sgd{}, open_device("h100"), {.batch = 16, .budget = Budget::unlimited()});
  EXPECT_EQ(std::ranges::count(large_launches(plan, 16 * 32 * 32 * 136), "conv2d"), 1);
}

// What one more layer of a decoder launches, counted by the part of the op's name.
int64_t launches_in_a_layer(int64_t lora_rank, const std::string& name) {
  const auto launches = [&](int layers) {
    const Model model = models::decoder({.tokens = 2048,
                                         .vocabulary = 64,
                                         .layers = layers,
                                         .features = 384,
                                         .mlp_features = 640,
                                         .heads = 6,
                                         .key_heads = 2});
    const Plan plan = make_plan(model, Sgd{}, open_device("h100"),
                                {.batch = 1, .budget = Budget::unlimited(), .lora = {.rank = lora_rank}});
    return std::ranges::count_if(large_launches(plan, 1), [&](const std::string& op) { return contains(op, name); });
  };
  return launches(3) - launches(2);
}

TEST(Fusion, ArithmeticOnOneRowStaysOutOfTheLoopOverAll) {
  const Plan plan = h100_plan({4096, 64}, [](const Scope& s, Value x) {
    x = linear(s / "first", x, {.features = 64});
    return linear(s / "second", x * concat({tanh(slice(x, 1, 0, 1)), slice(x, 1, 1, 4096)}, 1), {.features = 64});
  });
  for (const std::string& name : large_launches(plan, 1 << 20)) EXPECT_FALSE(contains(name, "tanh"));
}

TEST(Fusion, AdaptersOfOneInputShareTheirProducts) {
  constexpr int kInputs = 4;
  constexpr int kLayers = 7;
  EXPECT_EQ(launches_in_a_layer(8, "linear"), 3 * kInputs + 3 * kLayers + 2 * kLayers);
  EXPECT_EQ(launches_in_a_layer(8, "section"), 2);
  // Only the two kernels that join the adapters' gradients still scale.
  EXPECT_EQ(launches_in_a_layer(8, "scale"), 2);
}

TEST(Fusion, RotaryPositionsDoNotKeepProjectionsApart) {
  EXPECT_EQ(launches_in_a_layer(0, "linear"), 3 * 5);
  EXPECT_EQ(launches_in_a_layer(0, "rotary"), 2);
  EXPECT_EQ(launches_in_a_layer(0, "section"), 0);
  // The three weights are cast as they are joined.
  EXPECT_EQ(launches_in_a_layer(0, "concat"), 1);
  EXPECT_LE(launches_in_a_layer(0, "cast"), 4);
}

SNUG_TEST_ON_EACH_DEVICE(GeneratedKernels);

TEST_P(GeneratedKernels, ADecodersJoinedProductsGiveTheSameBitsAtAnyBudget) {
  const Model model = models::decoder(
      {.tokens = 24, .vocabulary = 40, .layers = 2, .features = 32, .mlp_features = 48, .heads = 4, .key_heads = 2});
  for (const int64_t rank : {0, 4}) {
    const auto weights = [&](Budget budget) {
      const PlanOptions options{.batch = 4,
                                .budget = budget,
                                .precision = Precision::fp16,
                                .micro_batch = 2,
                                .min_micro_batch = 2,
                                .loss_scale = 16,
                                .lora = {.rank = rank, .alpha = 5}};
      Trainer trainer = make_trainer(model, Sgd{.lr = 0.5}, options);
      for (int step = 0; step < 3; ++step) trainer.step(OwnedBatch::random(trainer.fields(), 4, step));
      return weights_of(trainer);
    };
    expect_close(weights(Budget::minimum()), weights(Budget::unlimited()), 0);
  }
}

TEST_P(GeneratedKernels, AScaleWithItsOwnSlopeKeepsIt) {
  const ElementwiseOp reversed{.name = "reversed",
                               .value = [](const Scalars& x) { return x[0] * 2; },
                               .slopes = [](const Scalars&, const Scalar&) { return std::vector<Scalar>{-1}; }};
  const OpCase op{"reversed", {{8}}, [&](const Scope& s, const Values& x) {
                    return reversed({linear(s / "fc", x[0], {.features = 8, .bias = false})});
                  }};
  expect_close(OpRun(op, device(), Precision::fp32).results(op.batch),
               OpRun(op, device(), Precision::fp32, false).results(op.batch), 1e-5);
}

TEST_P(GeneratedKernels, PaddingAProductChangesOnlyRounding) {
  for (const OpCase& op : op_cases()) {
    if (!op.name.starts_with("odd_")) continue;
    SCOPED_TRACE(op.name);
    expect_close(OpRun(op, device(), Precision::fp16).results(op.batch),
                 OpRun(op, device(), Precision::fp16, false).results(op.batch), 2e-3);
  }
}

TEST_P(GeneratedKernels, ABroadcastWeightsGradientIsSummedInFp32) {
  const Model model = loss_model([](const Scope& s) {
    const Value y = linear(s / "fc", s.input("x", {4096, 8}), {.features = 8});
    return sum(y * s.parameter("scale", {8}, Init::constant(1)) + s.parameter("shift", {1, 1, 8}, {}));
  });
  Trainer trainer = make_trainer(model, Sgd{.lr = 0}, {.batch = 33, .precision = Precision::fp16, .loss_scale = 1});
  trainer.set_weight("fc.bias", std::vector<float>(8, 1));
  trainer.step(OwnedBatch().floats("x", {33, 4096, 8}, std::vector<float>(33 * 4096 * 8)));
  for (const char* name : {"scale", "shift", "fc.bias"})
    EXPECT_EQ(trainer.gradient(name).values, std::vector<float>(8, 33 * 4096)) << name;
}

TEST_P(GeneratedKernels, AValueThatFp16CannotHoldStaysWide) {
  for (const double factor : {1e6, 1e-9}) {
    const auto build = [=](const Scope& s, const Values& x) {
      return linear(s / "fc", layer_norm(s / "norm", x[0] * factor, {.epsilon = 1e-30F}), {.features = 8});
    };
    const OpCase op{"wide", {{8}}, build};
    EXPECT_LT(relative_error(OpRun(op, device(), Precision::fp16).results(op.batch).at("y"),
                             OpRun(op, device(), Precision::fp32).results(op.batch).at("y")),
              1e-2);
  }
}

TEST_P(GeneratedKernels, ACopyKeepsEveryBitOfAnInteger) {
  constexpr int64_t kRows = (1 << 24) + 2;
  const Model model([](const Scope& s) {
    const Value ids = flatten(roll(transpose(s.input("ids", {2, 2}, DType::i64), 1, 2), 1, 2));
    return ModelResult{.outputs = {{"y", embedding(s / "table", ids, {.count = kRows, .features = 1, .init = {}})}}};
  });
  Trainer trainer(make_evaluation_plan(model, device(), {.batch = 1, .precision = Precision::fp32}), device());
  std::vector<float> table(kRows);
  table.back() = 7;
  trainer.set_weight("table.weight", table);
  const OwnedBatch batch = OwnedBatch().labels("ids", {1, 2, 2}, {0, kRows - 1, kRows - 2, 0});
  EXPECT_EQ(trainer.predict(batch).at("y").values, (std::vector<float>{0, 0, 0, 7}));
}

TEST_P(GeneratedKernels, AnOwnOpIsCheckedAndMayIgnoreItsOperands) {
  const auto loss = [&](const ElementwiseOp& op) {
    const Model model = loss_model([&](const Scope& s) {
      const Value y = linear(s / "fc", s.input("x", {3}), {.features = 3});
      return mean(op({y})) + 0 * mean(softmax(op({y})) * y);
    });
    Trainer trainer = make_trainer(model, Sgd{}, {.batch = 4, .micro_batch = 2});
    return trainer.step(OwnedBatch::random(trainer.fields(), 4, 0)).loss();
  };
  const auto error = [&](const ElementwiseOp& op) { return error_of([&] { loss(op); }); };
  EXPECT_FLOAT_EQ(loss({"seven", [](const Scalars&) { return Scalar(7); }}), 7);
  EXPECT_EQ(error({"pair", [](const Scalars& x) { return x[0] + x[1]; }}),
            "pair: it reads operand 1, but was given 1 operands");
  EXPECT_TRUE(contains(error({"empty"}), "needs a name and a value"));
  const auto deep = [](const Scalars& x) {
    Scalar y = x[0];
    for (int i = 0; i < 100'000; ++i) y = y + 1;
    return y;
  };
  EXPECT_TRUE(contains(error({"deep", deep}), "more than 1000 operations deep"));
}

TEST_P(GeneratedKernels, FunctionsHoldAtTheirEdges) {
  const std::vector<float> x{-INFINITY, -1e4, -104, -88,  -9, -0.3,    -1e-6,    0,  1e-20,
                             0.32,      1,    9,    88.5, 89, 12345.6, INFINITY, NAN};
  const Model model([&](const Scope& s) {
    const Value v = s.input("x", {std::ssize(x)});
    return ModelResult{.outputs = {{"exp", exp(v)},
                                   {"tanh", tanh(v)},
                                   {"sigmoid", sigmoid(v)},
                                   {"sin", sin(v)},
                                   {"cos", cos(v)},
                                   {"rsqrt", rsqrt(v)}}};
  });
  Trainer trainer(make_evaluation_plan(model, device(), {.batch = 1, .precision = Precision::fp32}), device());
  const auto results = trainer.predict(OwnedBatch().floats("x", {1, std::ssize(x)}, x));
  for (size_t i = 0; i < x.size(); ++i) {
    const double v = x[i];
    for (const auto& [name, exact] : {std::pair{"exp", std::exp(v)},
                                      {"tanh", std::tanh(v)},
                                      {"sigmoid", 1 / (1 + std::exp(-v))},
                                      {"sin", std::sin(v)},
                                      {"cos", std::cos(v)},
                                      {"rsqrt", 1 / std::sqrt(v)}}) {
      const float got = results.at(name).values[i];
      const auto expected = static_cast<float>(exact);
      EXPECT_TRUE(got == expected || (std::isnan(got) && std::isnan(expected)) ||
                  std::abs(got - expected) <= 2e-6 * std::abs(expected) + 1e-37)
          << name << '(' << v << ") = " << got;
    }
  }
}

TEST(Fusion, AnOpWithOnlyASlowKernelIsNamedAndPriced) {
  const auto plan = [](int64_t places) {
    const Model model = loss_model([=](const Scope& s) {
      return mean(gather(s.parameter("table", {places}, {}), 0, s.input("ids", {4096}, DType::i64)));
    });
    return make_plan(model, Sgd{}, open_device("h100"), {.batch = 64, .budget = Budget::unlimited()});
  };
  EXPECT_TRUE(plan(16).summary().slow_ops.empty());
  const Plan slow = plan(100'000);
  const std::vector<SlowOp> ops = slow.summary().slow_ops;
  ASSERT_EQ(ops.size(), 1);
  EXPECT_EQ(ops[0].scope + ": " + ops[0].op, "after ids: scatter");
  EXPECT_GT(ops[0].step_ms, 0.9 * slow.summary().step_ms);
  EXPECT_TRUE(contains(report(slow), ops[0].reason));
}

TEST(Fusion, AScatterOfLongLinesIsNamedAsSlow) {
  const Model model = loss_model([](const Scope& s) {
    return mean(gather(s.input("x", {1 << 16}) * s.parameter("w", {1}, {}), 1, s.input("ids", {1 << 16}, DType::i64)));
  });
  const std::vector<SlowOp> ops =
      make_plan(model, Sgd{}, open_device("h100"), {.batch = 64, .budget = Budget::unlimited()}).summary().slow_ops;
  ASSERT_EQ(ops.size(), 1);
  EXPECT_EQ(ops[0].reason, "it adds at 65536 indices, one after another");
}

// These are the masks of the first release, which a resumed run depends on.
TEST_P(GeneratedKernels, DropoutDrawsOneMaskInAnyOrder) {
  for (const bool row_major : {false, true}) {
    const Model model([&](const Scope& s) {
      const Value x = row_major ? reshape(s.input("x", {24}), {-1, 2, 3, 4}) : s.input("x", {2, 3, 4});
      const Value y = dropout(s / "drop", x * s.parameter("p", {}, Init::constant(1)), 0.5F);
      return ModelResult{{{"y", y}}, {{"loss", sum(y)}}};
    });
    Trainer trainer = make_trainer(model, Sgd{.lr = 0}, {.batch = 2, .watch = {"y"}});
    trainer.step(OwnedBatch().floats("x", row_major ? Shape{2, 24} : Shape{2, 2, 3, 4}, std::vector<float>(48, 1)));
    std::string mask;
    for (const float value : trainer.watched("y").values) mask += value == 0 ? '0' : '1';
    EXPECT_EQ(mask, "011001101110110000101101010010000010111010101010");
  }
}

}  // namespace
}  // namespace snug::testing
