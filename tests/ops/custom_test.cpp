#include <algorithm>
#include <cmath>

#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

using Values = std::vector<Value>;
using Shapes = std::vector<Shape>;

// output[i] = rule(inputs, i), one after another.
template <typename Rule>
CustomOp::Kernel each_element(Rule rule) {
  return [=](const KernelCall& call) {
    for (int64_t i = 0; i < call.output.elements(); ++i) call.output.as<float>()[i] = rule(call, i);
  };
}

float at(const KernelCall& call, int input, int64_t index) { return call.inputs[input].as<float>()[index]; }

// (dy, x) -> the sum of their product over the samples.
CustomOp column_products() {
  return {.name = "column_products",
          .shape = [](const Shapes& in) { return Shape{in[0][1]}; },
          .cpu = each_element([](const KernelCall& call, int64_t column) {
            float total = 0;
            for (int64_t i = column; i < *call.samples * call.output.elements(); i += call.inputs[0].strides[0])
              total += at(call, 0, i) * at(call, 1, i);
            return total;
          }),
          .samples = SampleUse::reduced};
}

// (x, w) -> x^2 * w. One gradient is written from ops, and the other is a custom op.
CustomOp scaled_square() {
  return {.name = "scaled_square",
          .cpu = each_element([](const KernelCall& call, int64_t i) {
            return at(call, 0, i) * at(call, 0, i) * at(call, 1, i % call.inputs[1].elements());
          }),
          .gradient =
              [](const Values& x, Value, Value dy) {
                return Values{2 * dy * x[0] * x[1], column_products()({dy, x[0] * x[0]})};
              },
          .samples = SampleUse::independent,
          .in_place = {0}};
}

// Subtracts the samples' mean, which it keeps in its workspace. It leaves the padding unwritten.
CustomOp centre() {
  return {.name = "centre",
          .cpu =
              [](const KernelCall& call) {
                const int64_t columns = call.output.shape[1];
                const int64_t real = *call.samples * columns;
                auto* means = static_cast<float*>(call.workspace);
                std::fill_n(means, columns, 0.0F);
                for (int64_t i = 0; i < real; ++i)
                  means[i % columns] += at(call, 0, i) / static_cast<float>(*call.samples);
                for (int64_t i = 0; i < real; ++i) call.output.as<float>()[i] = at(call, 0, i) - means[i % columns];
              },
          .gradient = [](const Values&, Value, Value dy) { return Values{dy - mean(dy, {0})}; },
          .workspace = [](const Shapes& in) { return in[0][1] * Bytes{sizeof(float)}; }};
}

const std::vector<OpInput> rows_and_weights{{{6}}, {.shape = {6}, .shared = true}};

std::string verdict(const CustomOp& op, const std::vector<OpInput>& inputs = rows_and_weights) {
  return error_of<Error>([&] { check_op(op, inputs, open_device("cpu")); });
}

TEST(CheckOp, PassesOpsThatKeepTheirClaims) {
  EXPECT_EQ(verdict(scaled_square()), "no error");
  EXPECT_EQ(verdict(centre(), {{{6}}}), "no error");
  EXPECT_EQ(verdict(column_products(), {{{6}}, {{6}}}), "no error");
  EXPECT_EQ(verdict(scaled_square(), {{{6}}, {.shape = {6}, .shared = true, .has_gradient = false}}), "no error");
}

TEST(CheckOp, FindsAWrongOrMissingGradient) {
  CustomOp op = scaled_square();
  op.gradient = [](const Values& x, Value, Value dy) { return Values{2.1 * dy * x[0] * x[1], {}}; };
  EXPECT_TRUE(contains(verdict(op), "scaled_square on cpu: the gradient of input 0 gives a slope of"));
  op.gradient = [](const Values& x, Value, Value dy) { return Values{2 * dy * x[0] * x[1], {}}; };
  EXPECT_TRUE(contains(verdict(op), "the gradient of input 1 gives a slope of 0 where"));
  op.gradient = [](const Values&, Value, Value dy) { return Values{dy, dy}; };
  EXPECT_EQ(verdict(op), "scaled_square: input 1 is [6], but its gradient is [4,6]");
}

TEST(CheckOp, FindsFalseClaims) {
  CustomOp reverse{.name = "reverse", .cpu = each_element([](const KernelCall& call, int64_t i) {
                                        return at(call, 0, i / 6 * 6 + 5 - i % 6);
                                      })};
  EXPECT_EQ(verdict(reverse, {{{6}}}), "no error");
  reverse.in_place = {0};
  EXPECT_TRUE(contains(verdict(reverse, {{{6}}}), "when it overwrites input 0"));

  const CustomOp mixing{.name = "first_row",
                        .cpu = each_element([](const KernelCall& call, int64_t i) { return at(call, 0, i % 6); }),
                        .samples = SampleUse::independent};
  EXPECT_TRUE(contains(verdict(mixing, {{{6}}}), "when samples run one at a time"));
}

TEST(CheckOp, FindsKernelsThatBreakTheRules) {
  const auto with_kernel = [](const CustomOp::Kernel& kernel) {
    return verdict({.name = "bad", .cpu = kernel}, {{{6}}});
  };
  EXPECT_TRUE(contains(with_kernel([](const KernelCall&) {}), "the output is not finite"));
  EXPECT_TRUE(contains(with_kernel([](const KernelCall& call) { std::fill_n(call.output.as<float>(), 25, 0.0F); }),
                       "wrote past its buffer"));
  float calls = 0;
  EXPECT_TRUE(contains(with_kernel(each_element([&](const KernelCall&, int64_t) { return ++calls; })), "runs again"));
  const auto last = [](const KernelCall& call, int64_t) { return at(call, 0, call.output.elements() - 1); };
  EXPECT_TRUE(contains(with_kernel(each_element(last)), "when the batch is padded"));
  EXPECT_EQ(with_kernel({}), "bad has no CPU kernel");
}

struct Outcome {
  PlanSummary summary;
  Tensors weights;
};

Outcome train_with(const std::function<Value(const Scope&, Value)>& layer, const PlanOptions& options) {
  const Model model = loss_model([&](const Scope& s) {
    Value x = s.input("x", {64});
    for (int i = 0; i < 6; ++i) x = layer(s / i, linear(s / i, x, {.features = 64}));
    return mse_loss(x, s.input("y", {64}));
  });
  const Device cpu = open_device("cpu");
  Trainer trainer(make_plan(model, Sgd{.lr = 1}, cpu, options), cpu);
  for (const int64_t samples : {64, 63}) trainer.step(OwnedBatch::random(trainer.fields(), samples, 1));
  return {trainer.plan().summary(), weights_of(trainer)};
}

Value factors(const Scope& s) { return s.parameter("w", {64}, Init::constant(2)); }

TEST(CustomOps, AreRecomputedAndSplitLikeBuiltInOnes) {
  int64_t runs = 0;
  CustomOp op = scaled_square();
  op.cpu = [&, kernel = op.cpu](const KernelCall& call) { ++runs, kernel(call); };
  const auto layer = [&](const Scope& s, Value x) { return op({x, factors(s)}); };
  const Outcome roomy = train_with(layer, {.batch = 64});
  EXPECT_EQ(std::exchange(runs, 0), 12);
  expect_close(roomy.weights,
               train_with([](const Scope& s, Value x) { return x * x * factors(s); }, {.batch = 64}).weights, 1e-5);

  const Outcome tight =
      train_with(layer, {.batch = 64, .budget = Budget::minimum(), .min_micro_batch = 64, .check = true});
  EXPECT_GT(runs, 12);
  expect_close(tight.weights, roomy.weights, 0);

  const Outcome split = train_with(layer, {.batch = 64, .budget = Budget::minimum()});
  EXPECT_GT(split.summary.micro_batches.size(), 1U);
  expect_close(split.weights, roomy.weights, 1e-5);
}

TEST(CustomOps, TakeTheirInputsPlace) {
  bool shared = false;
  CustomOp op = scaled_square();
  op.cpu = [&, kernel = op.cpu](const KernelCall& call) {
    shared = call.output.data == call.inputs[0].data, kernel(call);
  };
  const Model model([&](const Scope& s) { return ModelResult{{{"y", op({exp(s.input("x", {64})), factors(s)})}}}; });
  Trainer trainer(make_evaluation_plan(model, open_device("cpu"), {.batch = 2}), open_device("cpu"));
  trainer.evaluate(OwnedBatch::random(trainer.fields(), 2, 1));
  EXPECT_TRUE(shared);
}

TEST(CustomOps, ThatMixSamplesAreSplitOnlyOnRequestAndLeakNoPadding) {
  const auto custom = [](const Scope&, Value x) { return tanh(centre()({tanh(x)})); };
  const auto built_in = [](const Scope&, Value x) { return tanh(tanh(x) - mean(tanh(x), {0})); };
  for (const int64_t piece : {0, 24}) {
    const PlanOptions options{.batch = 64, .budget = Budget::minimum(), .micro_batch = piece, .check = true};
    const Outcome outcome = train_with(custom, options);
    EXPECT_EQ(outcome.summary.micro_batches.size(), piece == 0 ? 1U : 3U);
    expect_close(outcome.weights, train_with(built_in, {.batch = 64, .micro_batch = piece}).weights, 1e-5);
  }
}

}  // namespace
}  // namespace snug::testing
