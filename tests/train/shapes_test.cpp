// Several input shapes in one trainer.

#include <cmath>
#include <set>

#include "snug/planner/plan_impl.h"
#include "snug/planner/verify/verify.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

SNUG_TEST_ON_EACH_DEVICE(Shapes);

// The first is not the largest, so that nothing can get by with its sizes.
std::vector<Size2> sizes() { return {{12, 20}, {40, 24}, {8, 8}}; }

// Its inputs, labels, outputs and constants all follow the size.
Model network(Size2 size, bool norm = true) {
  const auto logits = [=](const Scope& s, Value x) {
    Graph::of(x).piece_info();  // before the labels, so that the last slot follows the size too
    const Shape plane{size.height, size.width};
    x = x + s.constant(plane, normal_values(element_count(plane), 0));
    for (int i = 0; i < 4; ++i) {
      x = conv2d(s / "conv" / i, x, {.channels = 8, .kernel = 3, .padding = 1});
      x = relu(norm ? batch_norm(s / "norm" / i, x) : x);
    }
    return conv2d(s / "head", x, {.channels = 3});
  };
  return classifier({3, size.height, size.width}, logits);
}

Model networks(bool norm = true, int64_t scale = 1) {
  std::vector<Model> variants;
  for (const Size2 size : sizes()) variants.push_back(network({scale * size.height, scale * size.width}, norm));
  return any_of(variants);
}

// Nothing waits between the steps, so on a GPU one variant's upload overlaps another's work.
Tensors mixed_run(const Plan& plan, const Device& device) {
  Trainer trainer(plan, device);
  uint64_t seed = 0;
  for (const size_t variant : {1, 0, 2, 1, 1, 2, 0, 1}) {
    ++seed;
    trainer.step(OwnedBatch::random(trainer.fields(variant), seed % 3 == 0 ? 3 : 4, seed));
  }
  return weights_of(trainer);
}

TEST_P(Shapes, EachBatchRunsAsInATrainerOfItsOwnShape) {
  const Device one = device();  // so that both trainers get the same kernels
  const auto trainer_of = [&](const Model& model) {
    const PlanOptions options{.batch = 4, .precision = Precision::fp32, .watch = {"logits"}, .check = true};
    return Trainer(make_plan(model, Sgd{.lr = 0.05, .momentum = 0}, one, options), one);
  };
  Trainer mixed = trainer_of(networks());
  ASSERT_EQ(mixed.variant_count(), 3U);
  for (const size_t variant : {1, 0, 2, 1}) {
    Trainer alone = trainer_of(network(sizes()[variant]));
    for (const auto& [name, values] : weights_of(mixed)) alone.set_weight(name, values);
    const OwnedBatch batch = OwnedBatch::random(alone.fields(), 3, variant);
    EXPECT_EQ(mixed.step(batch).loss(), alone.step(batch).loss());
    expect_close(weights_of(mixed), weights_of(alone), 0);
    EXPECT_EQ(mixed.watched("logits").values, alone.watched("logits").values);

    Batch unlabelled = batch;
    unlabelled.erase("labels");
    const Array logits = mixed.predict(unlabelled).at("logits");
    EXPECT_EQ(logits.shape, (Shape{3, 3, sizes()[variant].height, sizes()[variant].width}));
    EXPECT_EQ(logits.values, alone.evaluate(batch).outputs.at("logits").values);
  }
}

TEST_P(Shapes, TheBudgetChangesNoBit) {
  const Device one = device();
  const AdamW adamw;
  for (const Precision precision : {Precision::fp32, Precision::fp16}) {
    const PlanOptions plain{
        .batch = 4, .precision = precision, .recompute = false, .in_place = false, .offload = false};
    const Tensors expected = mixed_run(make_plan(networks(), adamw, one, plain), one);
    for (const auto& [offload, check] : {std::pair{true, false}, {true, true}, {false, true}}) {
      const PlanOptions tight{
          .batch = 4, .budget = Budget::minimum(), .precision = precision, .check = check, .offload = offload};
      const Plan plan = plan_with_link(networks(), adamw, one, tight);
      if (!one.is_gpu()) {
        EXPECT_GT(offload ? plan.summary().offloaded_bytes : plan.summary().recomputed_ops, 0);
      }
      expect_close(mixed_run(plan, one), expected, 0);
    }
  }
}

TEST_P(Shapes, PiecesAddUpInEveryVariant) {
  const auto run = [&](int64_t piece) {
    const PlanOptions options{.batch = 4, .precision = Precision::fp32, .micro_batch = piece};
    return mixed_run(make_plan(networks(false), Sgd{.lr = 0.01}, device(), options), device());
  };
  expect_close(run(1), run(4), 1e-4);
}

TEST_P(Shapes, ABatchOfNoVariantIsRefused) {
  Trainer trainer = make_trainer(networks(), {}, {.batch = 2});
  const std::vector<Field> crossed{trainer.fields(0)[0], trainer.fields(2)[1]};
  const std::string error = error_of([&] { trainer.step(OwnedBatch::random(crossed, 2, 0)); });
  EXPECT_TRUE(contains(error, "the batch has 'inputs' [2,3,12,20] 'labels' [2,8,8], but"));
  EXPECT_TRUE(contains(error, "or 'inputs' [3,40,24] 'labels' [40,24], or"));
  EXPECT_TRUE(contains(error_of([&] { trainer.step({}); }), "lacks the model's input"));
  EXPECT_EQ(trainer.steps(), 0);
}

TEST(ShapePlans, TheArenaIsTheWorstVariantsAndMoreBudgetIsNeverSlower) {
  const Device h100 = open_device("h100");
  const PlanOptions options{.batch = 16};
  const Plan plan = make_plan(networks(true, 16), {}, h100, options);
  const Bytes worst = make_plan(network({640, 384}), {}, h100, options).summary().arena_bytes;
  EXPECT_GE(plan.summary().arena_bytes, worst);
  EXPECT_LE(plan.summary().arena_bytes, worst + 1_MiB);  // the others' constants
  EXPECT_TRUE(contains(report(plan), "the fullest has inputs [16,3,640,384]"));
  EXPECT_TRUE(contains(html_report(plan), "[16,8,640,384]"));

  const std::vector<Plan> plans = sweep(networks(true, 16), {}, h100, {.batch = 16, .offload = false}, 12);
  ASSERT_GT(plans.size(), 2U);
  for (size_t i = 1; i < plans.size(); ++i) EXPECT_LE(plans[i].summary().step_ms, plans[i - 1].summary().step_ms);
  const auto launches = [](const Plan& one, size_t variant) {
    return PlanImpl::of(one).step_of(variant).programs[Phase::piece].launches.size();
  };
  EXPECT_GT(launches(plans.front(), 1), launches(plan, 1));
  EXPECT_EQ(launches(plans.front(), 2), launches(plan, 2));  // the small one recomputes nothing
}

TEST(ShapePlans, VariantsMustBeOfOneNetwork) {
  const auto refusal = [](const std::vector<Model>& variants) {
    return error_of([&] { make_plan(any_of(variants), {}, open_device("cpu"), {.batch = 2}); });
  };
  const auto flat = [](int64_t side) {
    return classifier({side}, [](const Scope& s, Value x) { return linear(s / "fc", x, {.features = 2}); });
  };
  EXPECT_TRUE(contains(refusal({}), "at least one model"));
  EXPECT_TRUE(contains(refusal({flat(3), flat(4)}), "fc.weight: it is [2,3] in one variant of the model and [2,4]"));
  EXPECT_TRUE(contains(refusal({network(8, false), network(9)}), "variant 2 of the model uses 'norm.0.bias'"));
  EXPECT_TRUE(contains(refusal({networks(), network(8)}), "variants 3 and 4 of the model take inputs of the same"));
}

TEST(ShapePlans, TheVerifierChecksEveryVariant) {
  const PlanImpl sound = PlanImpl::of(make_plan(networks(), {}, open_device("cpu"), {.batch = 2}));
  const auto verdict = [&](const std::function<void(StepPlan&)>& spoil) {
    std::vector<StepPlan> others = sound.other_steps;
    spoil(others.back());
    return error_of<Error>([&] { verify(sound.step, sound.request.device, sound.step.arena_bytes, others); });
  };
  EXPECT_EQ(verdict([](StepPlan&) {}), "no error");
  EXPECT_TRUE(contains(verdict([](StepPlan& step) { step.slots.back().offset += kAlignment; }), "do not share"));
  const auto into_the_larger_inbox = [](StepPlan& step) {
    step.programs[Phase::piece].launches[0].outputs[0] = step.states_end() / kAlignment * kAlignment + kAlignment;
  };
  EXPECT_TRUE(contains(verdict(into_the_larger_inbox), "outside its part"));
}

// Each sample is filled with its index.
class Sized : public Dataset {
 public:
  explicit Sized(std::vector<Size2> sizes) : sizes_(std::move(sizes)) {}

  int64_t size() const override { return std::ssize(sizes_); }
  Size2 sample_size(int64_t index) const override { return sizes_[index]; }
  void read(int64_t index, const Sample& sample) const override {
    std::ranges::fill(sample.floats("inputs"), static_cast<float>(index));
    std::ranges::fill(sample.integers("labels"), index % 3);
  }

 private:
  std::vector<Size2> sizes_;
};

// A batch's height, and its samples.
using Seen = std::vector<std::pair<int64_t, std::vector<int64_t>>>;

Seen load(const std::vector<Size2>& samples, const Trainer& trainer, const LoaderOptions& options) {
  Seen seen;
  Loader loader(std::make_shared<Sized>(samples), trainer, options);
  for (const Batch& batch : loader) {
    const Shape& shape = batch.at("inputs").shape();
    std::vector<int64_t>& indices = seen.emplace_back(shape[2], std::vector<int64_t>()).second;
    const auto* values = static_cast<const float*>(batch.at("inputs").data());
    for (int64_t i = 1; i <= shape[0]; ++i)
      indices.push_back(std::lround(values[i * element_count(shape) / shape[0] - 1]));
    EXPECT_EQ(indices, loader.indices());
  }
  return seen;
}

TEST_P(Shapes, ASampleGoesWithTheNearestAspectRatioAndThenScale) {
  const Trainer trainer = make_trainer(any_of({networks(), network(16)}), {}, {.batch = 2});
  const std::vector<Size2> samples{{3000, 4000}, {500, 375}, {10, 9}, {1, 100}, {13, 13}, {30, 50}};
  EXPECT_EQ(load(samples, trainer, {.shuffle = false}),
            (Seen{{12, {0, 3}}, {40, {1}}, {8, {2}}, {16, {4}}, {12, {5}}}));

  std::set<int64_t> heights;
  for (const auto& [height, indices] : load(std::vector<Size2>(40), trainer, {})) heights.insert(height);
  EXPECT_EQ(heights.size(), 4U);  // samples with no size are spread over all
}

TEST_P(Shapes, AnEpochHasEverySampleOnceAndResumesAnywhere) {
  Trainer trainer = make_trainer(networks(), Sgd{.lr = 0}, {.batch = 3});
  std::vector<Size2> samples(7, {2, 3});
  samples.resize(11, {3, 2});
  samples.emplace_back(5);
  constexpr int64_t kBatches = 3 + 2 + 1;
  const Seen whole = load(samples, trainer, {.seed = 5, .batches = 2 * kBatches});
  for (const int64_t first : {int64_t{0}, kBatches}) {
    std::multiset<int64_t> all;
    for (const auto& [height, indices] : std::span(whole).subspan(first, kBatches))
      all.insert(indices.begin(), indices.end());
    EXPECT_EQ(all, (std::multiset<int64_t>{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
  }
  EXPECT_NE(Seen(whole.begin(), whole.begin() + kBatches), Seen(whole.begin() + kBatches, whole.end()));
  for (int64_t first = 1; first < 2 * kBatches; ++first) {
    EXPECT_EQ(load(samples, trainer, {.seed = 5, .batches = 2 * kBatches - first, .first_batch = first}),
              Seen(whole.begin() + first, whole.end()));
  }

  const auto data = std::make_shared<Sized>(samples);
  const RunResult result = run_training(trainer, {data, data}, {.epochs = 2});
  EXPECT_EQ(trainer.steps(), 2 * kBatches);
  EXPECT_EQ(result.score.value_or(EpochScore()).metrics.samples, 7 * 12 * 20 + 4 * 40 * 24 + 8 * 8);
}

}  // namespace
}  // namespace snug::testing
