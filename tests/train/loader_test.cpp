#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <numeric>
#include <set>
#include <thread>
#include <utility>

#include "snug/train/data/batch_order.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

// Sample i is the number i, with the label i % 2.
class Counting final : public Dataset {
 public:
  explicit Counting(int64_t unreadable = -1, int64_t size = 10) : unreadable_(unreadable), size_(size) {}

  int64_t size() const override { return size_; }
  void read(int64_t index, const Sample& sample) const override {
    if (index == unreadable_) throw InputError("cannot read this one");
    sample.floats("inputs")[0] = static_cast<float>(index);
    sample.integers("labels")[0] = index % 2;
  }

 private:
  int64_t unreadable_;
  int64_t size_;
};

// Calls a function for each of 1,000 samples, whose label is what it returns.
class Calling final : public Dataset {
 public:
  explicit Calling(std::function<int64_t(int64_t, const Sample&)> label) : label_(std::move(label)) {}

  int64_t size() const override { return 1000; }
  void read(int64_t index, const Sample& sample) const override {
    sample.integers("labels")[0] = label_(index, sample);
  }

 private:
  std::function<int64_t(int64_t, const Sample&)> label_;
};

Trainer make_trainer(int64_t batch = 4) {
  const Model model = classifier({1}, [](const Scope& s, Value x) { return linear(s / "fc", x, {.features = 2}); });
  return {make_plan(model, {}, open_device("cpu"), {.batch = batch}), open_device("cpu")};
}

std::vector<std::vector<float>> batches_of(const LoaderOptions& options, int64_t unreadable = -1) {
  std::vector<std::vector<float>> batches;
  for (const Batch& batch : Loader(std::make_shared<Counting>(unreadable), make_trainer(), options)) {
    const auto* values = static_cast<const float*>(batch.at("inputs").data());
    batches.emplace_back(values, values + batch.at("inputs").shape()[0]);
  }
  return batches;
}

TEST(Loader, DropsNoSampleAndRepeatsAsNeeded) {
  const std::vector<std::vector<float>> expected{{0, 1, 2, 3}, {4, 5, 6, 7}, {8, 9}, {0, 1, 2, 3}};
  EXPECT_EQ(batches_of({.shuffle = false, .batches = 4}), expected);
  EXPECT_EQ(batches_of({}).size(), 3U);
}

using Indices = std::vector<std::vector<int64_t>>;

Indices pass_over(Loader& loader) {
  Indices batches;
  for ([[maybe_unused]] const Batch& batch : loader) batches.push_back(loader.indices());
  return batches;
}

TEST(Loader, GivesNoBatchOfLessThanHalfTheSize) {
  const Trainer trainer = make_trainer(8);
  const std::map<int64_t, std::vector<size_t>> cases{{3, {3}},        {9, {5, 4}},     {16, {8, 8}},
                                                     {17, {8, 5, 4}}, {19, {8, 6, 5}}, {20, {8, 8, 4}}};
  for (const auto& [samples, expected] : cases) {
    Loader loader(std::make_shared<Counting>(-1, samples), trainer);
    std::vector<size_t> sizes;
    std::set<int64_t> all;
    for (const std::vector<int64_t>& batch : pass_over(loader)) {
      sizes.push_back(batch.size());
      all.insert(batch.begin(), batch.end());
    }
    EXPECT_EQ(sizes, expected);
    EXPECT_EQ(std::ssize(all), samples);
  }
}

TEST(Loader, ARareShapeBorrowsSamples) {
  struct OneTall final : Dataset {
    int64_t size() const override { return 17; }
    void read(int64_t /*index*/, const Sample& /*sample*/) const override {}
    Size2 sample_size(int64_t index) const override { return index == 0 ? Size2{2, 1} : Size2{1, 2}; }
  } data;
  BatchOrder order(data, 8, {{1, 2}, {2, 1}});
  for (uint64_t key = 0; key < 5; ++key) {
    order.start_epoch(key);
    std::multiset<std::pair<size_t, size_t>> batches;
    std::set<int64_t> all;
    for (std::vector<int64_t> indices; std::ssize(batches) < order.batches_per_epoch();) {
      const size_t variant = order.next(indices);
      batches.emplace(variant, indices.size());
      all.insert(indices.begin(), indices.end());
    }
    EXPECT_EQ(batches, (decltype(batches){{0, 8}, {0, 5}, {1, 4}}));
    EXPECT_EQ(all.size(), 17U);
  }
}

TEST(Loader, EachPassIsANewEpochAndSoIsEachLaterLoader) {
  const auto data = std::make_shared<Counting>();
  Trainer trainer = make_trainer();
  Loader unbroken(data, trainer, {.batches = 9});
  const Indices expected = pass_over(unbroken);
  Loader reused(data, trainer);
  reused.begin();  // a pass that is left early counts too
  for (int64_t epoch = 0; epoch < 3; ++epoch) {
    const Indices wanted(expected.begin() + 3 * epoch, expected.begin() + 3 * epoch + 3);
    EXPECT_EQ(epoch == 0 ? wanted : pass_over(reused), wanted);
    Loader fresh(data, trainer);
    Indices seen;
    for (const Batch& batch : fresh) {
      trainer.step(batch);
      seen.push_back(fresh.indices());
    }
    EXPECT_EQ(seen, wanted);
  }
  std::set<Indices> orders;
  for (int step = 0; step < 4; ++step) {
    Loader shuffled(data, trainer);
    orders.insert(pass_over(shuffled));
    Loader in_order(data, trainer, {.shuffle = false});
    trainer.step(*in_order.begin());
    EXPECT_EQ(in_order.indices(), (std::vector<int64_t>{0, 1, 2, 3}));
  }
  EXPECT_EQ(orders.size(), 4U);
}

TEST(Loader, EverySampleStartsAsZeros) {
  const auto data = std::make_shared<Calling>([](int64_t, const Sample& sample) {
    return static_cast<int64_t>(std::exchange(sample.floats("inputs")[0], 1) +
                                static_cast<float>(sample.integers("labels")[0])) +
           1;
  });
  for (const Batch& batch : Loader(data, make_trainer(1), {.batches = 5}))
    EXPECT_EQ(*static_cast<const int64_t*>(batch.at("labels").data()), 1);
}

TEST(Loader, ShufflesEachEpochByTheSeed) {
  const auto batches = batches_of({.seed = 1, .batches = 6});
  EXPECT_EQ(batches, batches_of({.seed = 1, .batches = 6}));
  EXPECT_NE(batches, batches_of({.seed = 2, .batches = 6}));
  EXPECT_NE(batches[0], batches[3]);
  std::vector<float> epoch;
  for (int i = 3; i < 6; ++i) epoch.insert(epoch.end(), batches[i].begin(), batches[i].end());
  std::sort(epoch.begin(), epoch.end());
  EXPECT_EQ(epoch, (std::vector<float>{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}));
}

TEST(Loader, ResumesAtAnyBatch) {
  const auto whole = batches_of({.seed = 1, .batches = 9});
  for (int64_t first = 0; first < 6; ++first) {
    EXPECT_EQ(batches_of({.seed = 1, .batches = 4, .first_batch = first}),
              std::vector(&whole[first], &whole[first] + 4));
  }
}

TEST(Loader, KeysASampleByTheSeedTheEpochAndItsIndexAlone) {
  const auto data = std::make_shared<Calling>([](int64_t, const Sample& sample) { return sample.random_key(); });
  const auto keys = [&](int64_t batch_size, const LoaderOptions& options) {
    std::set<int64_t> keys;
    for (const Batch& batch : Loader(data, make_trainer(batch_size), options)) {
      const auto* labels = static_cast<const int64_t*>(batch.at("labels").data());
      keys.insert(labels, labels + batch.at("labels").shape()[0]);
    }
    return keys;
  };
  EXPECT_EQ(keys(500, {.batches = 4}).size(), 2000U);
  EXPECT_EQ(keys(500, {.first_batch = 2}), keys(300, {.shuffle = false, .first_batch = 4}));
  EXPECT_EQ(keys(500, {.shuffle = false, .batches = 1, .first_batch = 3}),
            keys(250, {.shuffle = false, .batches = 2, .first_batch = 6}));
  EXPECT_NE(keys(500, {}), keys(500, {.seed = 1}));
}

TEST(Loader, CountsItsWaitAndStopsMidBatch) {
  std::atomic<int> late_reads = 0;
  const auto slow = std::make_shared<Calling>([&](int64_t index, const Sample&) {
    if (index == 0 || index >= 500) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    if (index >= 500) ++late_reads;
    return 0;
  });
  {
    Loader loader(slow, make_trainer(500), {.shuffle = false});
    EXPECT_EQ(loader.waited_seconds(), 0);
    loader.begin();
    EXPECT_GT(loader.waited_seconds(), 0);
    while (late_reads == 0) std::this_thread::yield();
  }
  EXPECT_LT(late_reads, 500);
}

TEST(Loader, HandsAWorkersErrorToTheCaller) {
  EXPECT_EQ(error_of([] { batches_of({.shuffle = false}, 9); }), "cannot read this one");
}

TEST(Evaluate, CountsEachSampleOnce) {
  Trainer trainer = make_trainer();
  trainer.set_weight("fc.weight", std::array{0.0F, 1.0F});
  trainer.set_weight("fc.bias", std::array{0.0F, -6.5F});  // says 1 for 7, 8 and 9
  const Metrics metrics = evaluate(trainer, std::make_shared<Counting>());
  double loss = 0;
  for (int i = 0; i < 10; ++i) loss += std::log1p(std::exp((i % 2 ? -1 : 1) * (i - 6.5))) / 10;
  EXPECT_EQ(metrics.samples, 10);
  EXPECT_DOUBLE_EQ(metrics.accuracy, 0.6);
  EXPECT_NEAR(metrics.loss, loss, 1e-6);
}

TEST(Evaluate, ReadsALargeOutputInPyTorchsOrder) {
  const Model model([](const Scope& s) {
    const Value x = relu(s.input("inputs", {3, 211, 211}));
    return ModelResult{.outputs = {{"planes", x}, {"flat", flatten(x)}}, .losses = {{"loss", mean(x)}}};
  });
  Trainer trainer(make_evaluation_plan(model, open_device("cpu"), {.batch = 2}), open_device("cpu"));
  std::vector<float> values(size_t{2} * 3 * 211 * 211);
  std::iota(values.begin(), values.end(), 0);
  const Evaluation result = trainer.evaluate({{"inputs", TensorView(values, {2, 3, 211, 211})}});
  EXPECT_TRUE(result.outputs.at("planes").values == values && result.outputs.at("flat").values == values);
}

TEST(Trainer, ALargeSampleArrivesWholeAndItsLastLabelIsChecked) {
  constexpr int64_t kSide = 1100;
  const Model model([](const Scope& s) {
    const Value x = s.input("x", {3, kSide, kSide});
    const Value labels = s.input("labels", {kSide, kSide}, DType::i64);
    return ModelResult{{{"x", x}, {"hot", one_hot(labels, 3, 1)}}, {{"loss", cross_entropy(x, labels)}}};
  });
  const Device cpu = open_device("cpu");
  Trainer trainer(make_evaluation_plan(model, cpu, {.batch = 1}), cpu);
  OwnedBatch batch = OwnedBatch::random(trainer.fields(), 1, 0);
  int64_t& last = batch.label_tensors["labels"].second.back() = 2;
  const auto outputs = trainer.predict(batch);
  EXPECT_TRUE(outputs.at("x").values == batch.float_tensors["x"].values);
  EXPECT_EQ(outputs.at("hot").values.back(), 1);
  last = 3;
  EXPECT_TRUE(contains(error_of([&] { trainer.evaluate(batch); }), "holds the label 3"));
}

TEST(Trainer, RefusesABatchThatDoesNotMatchAndChangesNothing) {
  Trainer trainer = make_trainer();
  const Tensors before = weights_of(trainer);
  const auto refusal = [&](const OwnedBatch& batch) { return error_of([&] { trainer.step(batch); }); };
  OwnedBatch batch = OwnedBatch().floats("inputs", {1, 1}, {0});
  EXPECT_EQ(refusal(batch), "the batch lacks the model's input 'labels'");
  EXPECT_TRUE(contains(refusal(batch.labels("labels", {1}, {2})), "holds the label 2, but the model has 2 classes"));
  EXPECT_TRUE(
      contains(refusal(batch.labels("labels", {2}, {0, 0})), "'labels' is int64 [2], but the model takes int64 [1]"));
  EXPECT_TRUE(contains(refusal(OwnedBatch::random(trainer.fields(), 5, 0)), "5 samples, but the plan is for 1 to 4"));
  EXPECT_EQ(weights_of(trainer), before);
}

}  // namespace
}  // namespace snug::testing
