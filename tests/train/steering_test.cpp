// What a user's own loop can set and read, and the recipes that are built on that.

#include <cmath>
#include <numeric>

#include "snug/planner/plan_impl.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

SNUG_TEST_ON_EACH_DEVICE(Steering);

// Every parameter's gradient is the sum of the samples "x".
Model steered(const std::vector<std::string>& names, int64_t size = 1) {
  return loss_model([=](const Scope& s) {
    Value total;
    for (const std::string& name : names) {
      const Value weight = s.parameter(name, {size}, Init::constant(1));
      total = total ? total + weight : weight;
    }
    return sum(s.input("x", {size}) * total);
  });
}

OwnedBatch one_row(const std::vector<float>& x) { return OwnedBatch().floats("x", {1, std::ssize(x)}, x); }

Value two_layers(const Scope& s, Value x) {
  x = relu(batch_norm(s / "norm", linear(s / "body", x, {.features = 6, .bias = false})));
  return linear(s / "head", dropout(s / "drop", x, 0.2F), {.features = 3});
}

std::filesystem::path scratch_file(const std::string& name) {
  const auto* test = ::testing::UnitTest::GetInstance()->current_test_info();
  return temporary(std::to_string(std::hash<std::string>()(test->name())) + name);
}

TEST_P(Steering, EachSettingComesFromTheStrongestGroupThatGivesIt) {
  const Sgd sgd{.lr = 1,
                .weight_decay = 1,
                .groups = {{"*.bias", {}, 0}, {"fc", 2}, {.prefix = "listed", .lr = 4, .names = {"a.bias", "unused"}}}};
  Trainer trainer = make_trainer(steered({"a.weight", "a.bias", "fc.weight", "fc.bias"}), sgd, {.batch = 1});
  trainer.step(one_row({1}));
  expect_close(weights_of(trainer), {{"a.weight", {-1}}, {"a.bias", {-3}}, {"fc.weight", {-3}}, {"fc.bias", {-1}}}, 0);
}

TEST_P(Steering, RatesChangeBetweenQueuedSteps) {
  Trainer trainer = make_trainer(steered({"a", "b"}), Sgd{.lr = 1, .groups = {{"b", 0}}}, {.batch = 1});
  std::vector<Step> steps;
  for (const int rate : {1, 2, 4}) {
    trainer.set_learning_rate(rate);
    trainer.set_learning_rate(10 * rate, "b");
    steps.push_back(trainer.step(one_row({1})));
  }
  EXPECT_EQ(steps[1].learning_rate(), 2);
  expect_close(weights_of(trainer), {{"a", {-6}}, {"b", {-69}}}, 0);
  EXPECT_TRUE(contains(error_of([&] { trainer.set_learning_rate(1, "c"); }), "no parameter group 'c'"));
  EXPECT_TRUE(contains(error_of([&] { trainer.set_learning_rate(NAN); }), "learning rate must be"));
  EXPECT_TRUE(contains(error_of([&] { trainer.set_group({.momentum = 0.9}); }), "planned with no momentum"));
}

TEST_P(Steering, AStepReportsItsNormItsPartsAndAWatchedLayer) {
  const Model model([](const Scope& s) {
    const Value y = linear(s / "fc", s.input("x", {2}), {.features = 1, .bias = false});
    return ModelResult{.losses = {{"sum", sum(y)}, {"constant", mean(s.input("x", {2}))}}};
  });
  Trainer trainer = make_trainer(model, Sgd{.lr = 0, .clip = 1},
                                 {.batch = 2, .precision = Precision::fp16, .micro_batch = 1, .watch = {"fc"}});
  trainer.set_weight("fc.weight", std::vector<float>{1, 2});
  const OwnedBatch batch = OwnedBatch().floats("x", {2, 2}, {3, 0, 0, 4});
  const Step step = trainer.step(batch);
  const std::map<std::string, float> parts{{"constant", 1.75F}, {"sum", 11}};
  EXPECT_EQ(step.losses(), parts);
  EXPECT_EQ(step.gradient_norm(), 5);
  EXPECT_EQ(trainer.watched("fc").values, (std::vector<float>{3, 8}));
  EXPECT_EQ(trainer.evaluate(batch).losses, parts);
}

// With micro-batches of at least 2 the split is the finest, which casts its own weights.
TEST_P(Steering, SixteenBitCopiesFollowWhateverWritesTheWeights) {
  const Model model = classifier({3, 72}, [](const Scope& s, Value x) {
    x = linear(s / "frozen", x, {.features = 72});
    x = linear(s / "one", x, {.features = 8, .bias = false}) * linear(s / "other", x, {.features = 8, .bias = false});
    return linear(s / "head", flatten(linear(s / "large", x, {.features = 515})), {.features = 3});
  });
  const CustomOptimizer own{[](ParameterUpdate& p) { p.weight = p.weight - p.lr * p.gradient; }, 0.1};
  for (const Optimizer& optimizer : std::vector<Optimizer>{Sgd{.lr = 0.1}, AdamW{}, AdamW{.eight_bit = true}, own}) {
    for (const Precision precision : {Precision::fp16, Precision::bf16}) {
      const auto weights = [&](int64_t least) {
        Trainer trainer = make_trainer(model, optimizer,
                                       {.batch = 4,
                                        .precision = precision,
                                        .micro_batch = 2,
                                        .min_micro_batch = least,
                                        .freeze = {"frozen"},
                                        .loss_scale = 1,
                                        .ema = 0.5});
        EXPECT_EQ(PlanImpl::of(trainer.plan()).step.slots_of(Role::copy).empty(), least == 2);
        for (int step = 0; step < 6; ++step) {
          if (step == 2) trainer.set_weight("other.weight", normal_values(int64_t{8} * 72, 1));
          if (step == 3) trainer.set_weight("frozen.weight", std::vector(size_t{72} * 72, 0.01F));
          for (const bool use : {step == 4, false}) trainer.use_average(use);
          trainer.step(OwnedBatch::random(trainer.fields(), 4, step));
        }
        return weights_of(trainer);
      };
      expect_close(weights(1), weights(2), 0);
    }
  }
}

TEST_P(Steering, AnOptimizerWrittenFromOpsEqualsTheBuiltInOne) {
  const auto adam = [](ParameterUpdate& p) {
    const Value g = p.gradient + p.weight_decay * p.weight;
    const Value mean = p.state("mean") = 0.9 * p.state("mean") + 0.1 * g;
    const Value square = p.state("square") = 0.99 * p.state("square") + 0.01 * g * g;
    p.state("before") = p.weight;
    p.weight = p.weight - p.lr * mean / (1 - pow(0.9, p.step)) / (sqrt(square / (1 - pow(0.99, p.step))) + 1e-8);
  };
  const Schedule schedule = Schedule::cosine(8, 2);
  const Model model = classifier({5}, two_layers);
  Trainer own = make_trainer(model, CustomOptimizer{adam, 0.01, 0.1, schedule, 0.5, {{"head", 0.1}}}, {.batch = 4});
  Trainer built_in =
      make_trainer(model, Adam{0.01, 0.9, 0.99, 1e-8, 0.1, schedule, 0.5, {{"head", 0.1}}}, {.batch = 4});
  for (int step = 0; step < 6; ++step) {
    OwnedBatch batch = OwnedBatch::random(own.fields(), 4, step);
    if (step == 2) batch.float_tensors["inputs"].values[0] = NAN;
    const Array before = own.weight("head.bias");
    EXPECT_EQ(own.step(batch).skipped(), built_in.step(batch).skipped());
    if (step != 2) {
      EXPECT_EQ(own.optimizer_state("head.bias.before").values, before.values);
    }
  }
  expect_close(weights_of(own), weights_of(built_in), 1e-5);
}

TEST_P(Steering, EightBitMomentsFollowFullOnesAndSurviveAResume) {
  constexpr int64_t kSize = 5003;
  const Model model = steered({"w"}, kSize);
  const AdamW small{.lr = 0.01, .eight_bit = true};
  Trainer full = make_trainer(model, AdamW{.lr = 0.01}, {.batch = 1});
  Trainer bytes = make_trainer(model, small, {.batch = 1});
  Trainer resumed = make_trainer(model, small, {.batch = 1});
  EXPECT_LT(bytes.plan().summary().breakdown.optimizer, full.plan().summary().breakdown.optimizer / 2);
  const std::vector<float> drift = normal_values(kSize, 1000);
  for (int step = 0; step < 100; ++step) {
    std::vector<float> x = normal_values(kSize, step);
    // Scales that lie a thousandfold apart share each block.
    for (int64_t i = 0; i < kSize; ++i) x[i] = (x[i] + drift[i]) * std::pow(0.1F, static_cast<float>(i % 4));
    if (step == 90) bytes.save_state(scratch_file("state"));
    if (step == 90) resumed.load_state(scratch_file("state"));
    for (Trainer* trainer : {&full, &bytes, &resumed}) trainer->step(one_row(x));
  }
  const auto moves = [](const Trainer& trainer) {
    std::vector<float> values = trainer.weight("w").values;
    for (float& value : values) value -= 1;
    return values;
  };
  EXPECT_LT(relative_error(moves(bytes), moves(full)), 0.08);
  EXPECT_EQ(moves(resumed), moves(bytes));
}

TEST_P(Steering, UnfreezingKeepsTheOptimizersStateAndStartsTheRestAnew) {
  const Model model = steered({"body", "head"});
  const AdamW adam{.lr = 0.5, .weight_decay = 0};
  Trainer frozen = make_trainer(model, adam, {.batch = 1, .freeze = {"body"}, .ema = 0.5});
  Trainer never = make_trainer(model, adam, {.batch = 1});
  for (const float x : {1.F, -3.F, 2.F}) frozen.step(one_row({x})), never.step(one_row({x}));
  frozen.save_state(scratch_file("state"));
  Trainer thawed = make_trainer(model, adam, {.batch = 2, .ema = 0.5});
  thawed.carry_on_from(scratch_file("state"));
  thawed.save_state(scratch_file("state"));
  Trainer resumed = make_trainer(model, adam, {.batch = 2, .ema = 0.5});
  resumed.load_state(scratch_file("state"));
  resumed.step(one_row({7}));
  never.step(one_row({7}));
  EXPECT_EQ(resumed.weight("head").values, never.weight("head").values);
  EXPECT_NEAR(resumed.weight("body").values[0], 0.5, 1e-5);  // Adam's first step is its rate
  EXPECT_NEAR(resumed.optimizer_state("body.ema").values[0], 0.75, 1e-5);
  Trainer other = make_trainer(model, Sgd{.momentum = 0.9}, {.batch = 1});
  EXPECT_TRUE(contains(error_of([&] { other.carry_on_from(scratch_file("state")); }), "another optimizer"));
}

TEST_P(Steering, TheAverageTakesTheWeightsPlaceAndGivesItBack) {
  Trainer trainer = make_trainer(steered({"w"}), Sgd{.lr = 1}, {.batch = 1, .ema = 0.75});
  for (const float x : {1.F, NAN, 4.F}) trainer.step(one_row({x}));
  trainer.use_average(true);
  EXPECT_EQ(trainer.evaluate(one_row({1})).loss, -1);
  EXPECT_TRUE(contains(error_of([&] { trainer.step(one_row({1})); }), "use_average(false)"));
  trainer.use_average(false);
  EXPECT_EQ(trainer.weight("w").values[0], -4);
}

TEST_P(Steering, AScopeInEvaluationModeTakesItsOwnFileAndStaysAsItIs) {
  Trainer teacher = make_trainer(classifier({5}, two_layers), Sgd{}, {.batch = 4});
  const OwnedBatch batch = OwnedBatch::random(teacher.fields(), 4, 0);
  teacher.step(batch);
  teacher.save_weights(scratch_file("teacher"));
  const Model both([](const Scope& s) {
    const Value x = s.input("inputs", {5});
    const Value target = two_layers((s / "teacher").evaluating(), x);
    return ModelResult{{{"target", target}}, {{"loss", mse_loss(two_layers(s / "student", x), target)}}};
  });
  Trainer trainer = make_trainer(both, Sgd{}, {.batch = 4, .freeze = {"teacher"}, .watch = {"target"}});
  trainer.load_weights(scratch_file("teacher"), {{"teacher", ""}});
  for (int step = 0; step < 2; ++step) trainer.step(batch);
  EXPECT_LT(relative_error(trainer.watched("target").values, teacher.evaluate(batch).outputs["logits"].values), 1e-6);
}

TEST_P(Steering, RandomTensorsHaveTheirMomentsAndIgnoreTheSplit) {
  const Model model([](const Scope& s) {
    const Value normal = randn(s, {3, 20, 50});
    const Value loss = mean(normal * s.parameter("w", {}, {})) + mean(s.input("x", {1}));
    return ModelResult{{{"normal", normal}, {"again", randn(s, {3, 20, 50})}, {"even", rand(s, {3001})}}, {{"", loss}}};
  });
  const std::vector<std::string> watch{"normal", "again", "even"};
  Trainer whole = make_trainer(model, Sgd{}, {.batch = 5, .watch = watch});
  Trainer split = make_trainer(model, Sgd{}, {.batch = 5, .micro_batch = 2, .watch = watch});
  const OwnedBatch batch = OwnedBatch::random(whole.fields(), 5, 0);
  whole.step(batch);
  split.step(batch);
  for (const std::string& name : watch) EXPECT_EQ(whole.watched(name).values, split.watched(name).values) << name;
  const auto mean_product = [](const std::vector<float>& a, const std::vector<float>& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0) / static_cast<double>(a.size());
  };
  const std::vector<float> normal = whole.watched("normal").values;
  EXPECT_NEAR(mean_product(normal, normal), 1, 0.04);
  EXPECT_NEAR(mean_product(normal, whole.watched("again").values), 0, 0.04);
  EXPECT_NEAR(mean_product(whole.watched("even").values, whole.watched("even").values), 1.0 / 3, 0.01);
  whole.step(batch);
  EXPECT_NEAR(mean_product(normal, whole.watched("normal").values), 0, 0.04);
}

TEST_P(Steering, MixupMixesInputsAndLossesByOneShareAtAnySplit) {
  const Model plain([](const Scope& s) {
    const Value x = s.input("inputs", {3});
    const Value logits = linear(s / "fc", x, {.features = 3});
    return ModelResult{{{"seen", x}}, {{"loss", cross_entropy(logits, s.input("labels", {}, DType::i64))}}};
  });
  const auto batch_of = [](const std::vector<float>& x, const std::vector<int64_t>& labels) {
    return OwnedBatch().floats("inputs", {3, 3}, x).labels("labels", {3}, labels);
  };
  const OwnedBatch batch = batch_of({1, 0, 0, 0, 1, 0, 0, 0, 1}, {0, 1, 2});
  Trainer mixing =
      make_trainer(with_mixup(plain, 0.5F), Sgd{.lr = 0}, {.batch = 4, .micro_batch = 2, .watch = {"seen"}});
  Trainer judge = make_trainer(plain, Sgd{}, {.batch = 3});
  EXPECT_NEAR(mixing.evaluate(batch).loss, judge.evaluate(batch).loss, 1e-6);
  constexpr int kSteps = 300;
  double spread = 0;
  for (int step = 0; step < kSteps; ++step) {
    const float loss = mixing.step(batch).loss();
    const std::vector<float> seen = mixing.watched("seen").values;
    const float share = seen[0];
    ASSERT_LT(relative_error(seen, {share, 0, 1 - share, 0, 1, 0, 1 - share, 0, share}), 1e-6);
    const float own = judge.evaluate(batch_of(seen, {0, 1, 2})).loss;
    ASSERT_NEAR(loss, share * own + (1 - share) * judge.evaluate(batch_of(seen, {2, 1, 0})).loss, 1e-5);
    spread += std::pow(share - 0.5, 2) / kSteps;
  }
  EXPECT_NEAR(spread, 0.125, 0.02);  // the variance of Beta(0.5, 0.5)
}

TEST_P(Steering, ALossThatCouplesSamplesIsNeverSplitAndIgnoresPadding) {
  const Model model = loss_model([](const Scope& s) {
    return contrastive_loss(linear(s / "a", s.input("a", {5}), {.features = 4}),
                            linear(s / "b", s.input("b", {3}), {.features = 4}), exp(s.parameter("scale", {}, {})));
  });
  Trainer exact = make_trainer(model, Sgd{}, {.batch = 3});
  Trainer padded = make_trainer(model, Sgd{}, {.batch = 8, .budget = Budget::minimum()});
  const OwnedBatch batch = OwnedBatch::random(exact.fields(), 3, 0);
  EXPECT_NEAR(padded.step(batch).loss(), exact.step(batch).loss(), 1e-6);
  expect_close(weights_of(padded), weights_of(exact), 1e-6);
  EXPECT_EQ(make_evaluation_plan(model, device(), {.batch = 8, .budget = Budget::minimum()}).summary().micro_batches,
            std::vector<int64_t>{8});
  for (const PlanOptions& options : {PlanOptions{.micro_batch = 2}, {.min_micro_batch = 2}, {.ranks = 2}})
    EXPECT_TRUE(contains(error_of([&] { make_plan(model, Sgd{}, device(), options); }), "cannot be split"));
}

TEST(SteeredState, EveryOptimizerGivesTheSameBitsWithItsStateOnTheHost) {
  const auto rule = [](ParameterUpdate& p) {
    p.state("mean") = 0.9 * p.state("mean") + p.gradient;
    p.weight = p.weight - p.lr * p.state("mean");
  };
  const Model model = classifier({200}, [](const Scope& s, Value x) {
    for (int i = 0; i < 6; ++i) x = relu(linear(s / i, x, {.features = 200}));
    return x;
  });
  const Device cpu = open_device("cpu");
  for (const Optimizer& optimizer : {Optimizer(AdamW{.eight_bit = true}), Optimizer(CustomOptimizer{rule})}) {
    PlanOptions options{.batch = 4, .min_micro_batch = 4, .check = true, .ema = 0.5};
    Trainer resident(make_plan(model, optimizer, cpu, options), cpu);
    options.budget = Budget::minimum();
    Trainer streamed(plan_with_link(model, optimizer, cpu, options), cpu);
    EXPECT_GT(streamed.plan().summary().offloaded_bytes, 0);
    for (Trainer* trainer : {&resident, &streamed}) {
      for (int step = 0; step < 3; ++step) trainer->step(OwnedBatch::random(trainer->fields(), 4, step));
      trainer->use_average(true);
    }
    expect_close(weights_of(streamed), weights_of(resident), 0);
  }
}

}  // namespace
}  // namespace snug::testing
