// The rewrites that keep a wide tensor from existing whole.

#include <algorithm>
#include <cstring>

#include "snug/planner/plan_impl.h"
#include "snug/runtime/random.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

SNUG_TEST_ON_EACH_DEVICE(Tiling);

constexpr int64_t kBatch = 5;
constexpr int64_t kWide = 48;
constexpr Bytes kWideSample = kWide * 16 * 16 * 4;

using Head = std::function<Value(const Scope&, Value)>;

// A head between two batch norms, over features of [48,2,2].
Model between_norms(const Head& head) {
  return Model([head](const Scope& s) {
    const Value x = batch_norm(s / "bn1", conv2d(s / "stem", s.input("x", {8, 2, 2}), {.channels = kWide}));
    const Value y = batch_norm(s / "bn2", head(s, x));
    return ModelResult{{{"y", y}}, {{"loss", mean(y * s.input("probe", {y.shape()[1], y.shape()[2], y.shape()[3]}))}}};
  });
}

Value narrow(const Scope& s, Value x) { return conv2d(s, x, {.channels = 2, .kernel = 3, .padding = 1}); }

Value plain_head(const Scope& s, Value x) { return narrow(s / "conv", resize(x, {.size = 16})); }

// Each kind of op that is tiled, a weight that is used twice, and an input with a reader outside.
Value varied_head(const Scope& s, Value x) {
  const Value up = conv_transpose2d(s / "up", x, {.channels = kWide / 2, .kernel = 7, .stride = 7, .bias = true});
  const Value padded = pad(up, {1, 1, 1, 1, Border::reflect});
  const Value wide = relu(group_norm(s / "norm", concat({padded, padded * padded}), {.groups = 4}));
  const Value y = narrow(s / "conv", max_pool2d(wide, {})) + narrow(s / "conv", avg_pool2d(wide, {}));
  return y + global_avg_pool2d(batch_norm(s / "gate.bn", narrow(s / "gate", x)));
}

// The wide tensor is read again after a batch norm that depends on it, so no tile can finish alone.
Value looping_head(const Scope& s, Value x) {
  const Value wide = resize(x, {.size = 16});
  const Value gate = batch_norm(s / "gate.bn", narrow(s / "gate", wide));
  return narrow(s / "conv", concat({wide, gate}));
}

// One region's output is the next one's input.
Value chained_head(const Scope& s, Value x) {
  const Value small = conv2d(s / "first", resize(x, {.size = 16}), {.channels = 4, .kernel = 8, .stride = 8});
  return plain_head(s, conv2d(s / "widen", small, {.channels = kWide}));
}

// Elementwise functions, one of them of a weight, and an op of the user's.
Value users_head(const Scope& s, Value x) {
  CustomOp copy{.name = "copy", .samples = SampleUse::independent, .fp16 = true};
  copy.cpu = [](const KernelCall& call) {
    std::memcpy(call.output.data, call.inputs[0].data, call.output.elements() * size_of(call.output.dtype));
  };
  copy.gradient = [](const std::vector<Value>&, Value, Value dy) { return std::vector{dy}; };
  const Value wide = maximum(silu(resize(x, {.size = 16})), s.parameter("floor.weight", {kWide, 1, 1}, {}));
  return narrow(s / "conv", copy({wide}));
}

int64_t most_elements(const Plan& plan) {
  int64_t most = 0;
  for (const Program& program : PlanImpl::of(plan).step.programs) {
    for (const Node& node : program.graph->nodes()) most = std::max(most, type_of(node.outputs[0]).elements());
  }
  return most;
}

Tensors results(Trainer trainer, int64_t samples) {
  const OwnedBatch batch = OwnedBatch::random(trainer.fields(), samples, 1);
  Tensors all{{"loss", {trainer.step(batch).loss()}}, {"y", trainer.evaluate(batch).outputs.at("y").values}};
  for (const std::string& name : trainer.weight_names()) {
    if (name.ends_with("weight") || name == "up.bias") all[name] = trainer.gradient(name).values;
  }
  return all;
}

TEST_P(Tiling, ChangesOnlyRoundingAndTheBudgetNothing) {
  for (const Head& head : {Head(plain_head), Head(varied_head), Head(looping_head), Head(chained_head)}) {
    const Model model = between_norms(head);
    for (const Precision precision : {Precision::fp32, Precision::fp16}) {
      const bool half = precision == Precision::fp16;
      const auto run = [&](Bytes tile_bytes, Budget budget, int64_t samples) {
        const PlanOptions options{.batch = kBatch, .budget = budget, .precision = precision, .tile_bytes = tile_bytes};
        return results(make_trainer(model, Sgd{.lr = 0}, options), samples);
      };
      const Bytes two_samples = half ? kWideSample : 2 * kWideSample;
      for (const int64_t samples : {kBatch, kBatch - 2}) {
        const Tensors tiled = run(two_samples, Budget::unlimited(), samples);
        expect_close(tiled, run(0, Budget::unlimited(), samples), half ? 2e-2 : 2e-4);
        expect_close(run(two_samples, Budget::minimum(), samples), tiled, 0);
      }
    }
  }
}

// Each step reads earlier values at random, so wide tensors get several readers, with batch norms between them.
Value random_head(const Scope& root, Value features, uint64_t seed) {
  uint64_t draws = 0;
  const auto below = [&](size_t count) { return static_cast<int64_t>(random_bits(seed, draws++) % count); };
  std::vector<Value> made{resize(features, {.size = 12})};
  Value total = narrow(root / "skip", features);
  for (int step = 0; step < 8; ++step) {
    const Scope s = root / step;
    const Value x = below(3) > 0 ? made.back() : made[below(made.size())];
    const Value other = resize(made[below(made.size())], {.size = x.shape()[2]});
    switch (below(7)) {
      case 0: made.push_back(resize(x, {.size = 4 + 4 * below(4)})); break;
      case 1: made.push_back(concat({x, other})); break;
      case 2: made.push_back(conv2d(s, x, {.channels = 2 + below(30)})); break;
      case 3: made.push_back(x * sigmoid(x)); break;
      case 4: made.push_back(conv_transpose2d(s, x, {.channels = 24, .kernel = 3, .padding = 1})); break;
      case 5: made.push_back(concat({batch_norm(s / "bn", narrow(s, x)), other})); break;
      default: total = total + resize(narrow(s, x), {.size = 2});
    }
  }
  return total + resize(narrow(root / "last", made.back()), {.size = 2});
}

TEST(WideTensors, RewritesKeepTheResultsOfRandomGraphs) {
  constexpr int kSeeds = 24;
  const Device cpu = open_device("cpu");
  int shrunk = 0;
  for (uint64_t seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE(seed);
    const Model model = between_norms([=](const Scope& s, Value x) { return random_head(s, x, seed); });
    PlanOptions options{
        .batch = kBatch, .micro_batch = seed % 3 == 0 ? 3 : 0, .tile_bytes = kWideSample, .check = true};
    const Plan rewritten = make_plan(model, Sgd{.lr = 10}, cpu, options);
    options.rewrite = false;
    const Plan plain = make_plan(model, Sgd{.lr = 10}, cpu, options);
    shrunk += most_elements(rewritten) < most_elements(plain) ? 1 : 0;
    // All weights together, since one that a batch norm cancels has only rounding for a gradient.
    const auto change = [&](const Plan& plan) {
      Trainer trainer(plan, cpu);
      const Tensors start = weights_of(trainer);
      trainer.step(OwnedBatch::random(trainer.fields(), kBatch, seed));
      std::vector<float> all;
      for (const auto& [name, values] : weights_of(trainer)) {
        if (!name.ends_with("weight") && !name.ends_with("bias")) continue;
        std::ranges::transform(values, start.at(name), std::back_inserter(all), std::minus());
      }
      return all;
    };
    EXPECT_LT(relative_error(change(rewritten), change(plain)), 1e-4);
  }
  EXPECT_GE(shrunk, kSeeds / 3);
}

Plan smallest_plan(const Head& head, PlanOptions options) {
  options.budget = Budget::minimum();
  return make_plan(between_norms(head), Sgd{}, open_device("cpu"), options);
}

TEST(WideTensors, ExistOnlyATileAtATime) {
  for (const Head& head : {Head(plain_head), Head(varied_head), Head(chained_head), Head(users_head)}) {
    const Plan whole = smallest_plan(head, {.batch = 16});
    const Plan tiled = smallest_plan(head, {.batch = 16, .tile_bytes = 2 * kWideSample + kWideSample / 2});
    EXPECT_EQ(most_elements(whole), 16 * kWide * 16 * 16);
    EXPECT_LT(most_elements(tiled), most_elements(whole) / 3);
    EXPECT_TRUE(tiled.summary().bit_equal);
    EXPECT_LT(tiled.summary().breakdown.activations, whole.summary().breakdown.activations / 2);
  }
}

TEST(WideTensors, KeepTheResultsOfAUsersOps) {
  const auto run = [](Bytes tile_bytes) {
    const Device cpu = open_device("cpu");
    const PlanOptions options{.batch = kBatch, .tile_bytes = tile_bytes, .check = true};
    return results(Trainer(make_plan(between_norms(users_head), Sgd{.lr = 0}, cpu, options), cpu), kBatch - 1);
  };
  expect_close(run(2 * kWideSample), run(0), 2e-4);
}

TEST(WideTensors, AreNeverMadeAheadOfA1x1Convolution) {
  const Head head = [](const Scope& s, Value x) {
    const Value other = conv2d(s / "other", x, {.channels = kWide});
    return conv2d(s / "conv", concat({resize(x, {.size = 16}), resize(other, {.size = 16})}), {.channels = 4});
  };
  EXPECT_EQ(most_elements(smallest_plan(head, {.batch = kBatch})), kBatch * 4 * 16 * 16);
  EXPECT_EQ(most_elements(smallest_plan(head, {.batch = kBatch, .rewrite = false})), kBatch * 2 * kWide * 16 * 16);
}

TEST(WideTensors, TheBuiltInModelsFitTheirBudgets) {
  const auto plan = [](const Model& model, Bytes budget) {
    return make_plan(model, Sgd{.momentum = 0.9}, open_device("h100", {.exclusive = true}),
                     {.batch = 10, .budget = budget});
  };
  EXPECT_EQ(most_elements(plan(models::fusion(), 2_GiB)), 10 * 256 * 256 * 256);
  EXPECT_EQ(most_elements(plan(models::fusion3x3(), 3_GiB)), 10 * 256 * 256 * 256);
}

}  // namespace
}  // namespace snug::testing
