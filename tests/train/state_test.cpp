#include <fstream>
#include <tuple>

#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

SNUG_TEST_ON_EACH_DEVICE(SavedState);

// The files in tests/states are of this model, so it must never change.
Model small_model() {
  return classifier({2, 3, 3}, [](const Scope& s, Value x) {
    x = relu(batch_norm(s / "bn", conv2d(s / "conv", x, {.channels = 3, .kernel = 2})));
    return linear(s / "fc", dropout(s / "drop", flatten(x), 0.25F), {.features = 2});
  });
}

const AdamW small_adamw{.lr = 0.01, .schedule = Schedule::cosine(10, 2)};
const WeightsInfo small_info{"small", 3, {"cat", "dog"}, Resize::whole};
const std::filesystem::path version_1 = SNUG_TESTS_DIR "/states/version-1.safetensors";

// The file holds the first 4 steps of this run.
TEST_P(SavedState, Version1GoesOnAsIfItHadNeverStopped) {
  const Data data{synthetic(10).train, synthetic(4, 1).train};
  Trainer whole = make_trainer(small_model(), small_adamw, {.batch = 4}, {.seed = 7});
  run_training(whole, data, {.steps = 4, .info = small_info});
  run_training(whole, data, {.steps = 8});

  const std::filesystem::path copy = temporary("version-1-" + GetParam());
  std::filesystem::copy_file(version_1, copy, std::filesystem::copy_options::overwrite_existing);
  Trainer resumed = make_trainer(small_model(), small_adamw, {.batch = 4});
  const RunResult stored = run_training(resumed, data, {.steps = 4, .info = small_info, .state = copy});
  EXPECT_EQ(stored.score.value_or(EpochScore()).metrics.samples, 4);
  EXPECT_EQ(run_training(resumed, data, {.steps = 8, .info = small_info, .state = copy}).time.steps, 4);
  expect_close(weights_of(resumed), weights_of(whole), 1e-4);

  const WeightsInfo info = read_weights_info(version_1);
  EXPECT_EQ(std::tie(info.model, info.size, info.class_names, info.resize),
            std::tie(small_info.model, small_info.size, small_info.class_names, small_info.resize));
}

// These two are of the same model after 3 epochs, of which the first was the best. Only the weights file holds it.
TEST_P(SavedState, Version1KeepsTheBestEpochOfItsWeightsFile) {
  const std::filesystem::path folder = temporary("version-1-best-" + GetParam());
  std::filesystem::remove_all(folder);
  std::filesystem::copy(SNUG_TESTS_DIR "/states/version-1-best", folder);
  const RunOptions options{.epochs = 3, .weights = folder / "weights.safetensors", .state = folder / "run.state"};
  const Trainer best = make_trainer(small_model(), small_adamw, {.batch = 4}, {.weights = options.weights});
  EXPECT_TRUE(best.new_weights().empty());
  EXPECT_EQ(read_weights_info(options.weights).class_names, (std::vector<std::string>{"caf\xe9", "dog"}));

  for (int pass = 0; pass < 2; ++pass) {
    Trainer resumed = make_trainer(small_model(), small_adamw, {.batch = 4});
    const RunResult result = run_training(resumed, {synthetic(10).train, synthetic(4, 1).train}, options);
    EXPECT_EQ(result.score.value_or(EpochScore()).epoch, 1);
    resumed.load_weights(options.weights);
    expect_close(weights_of(resumed), weights_of(best), 0);
    std::filesystem::remove(options.weights);  // the state now holds them
  }
}

TEST_P(SavedState, ALaterVersionIsRefusedByName) {
  std::ifstream file(version_1, std::ios::binary);
  std::string bytes(std::istreambuf_iterator<char>(file), {});
  const std::string key = R"(version\":)";
  bytes.at(bytes.find(key) + key.size()) = '9';
  const std::string path = temporary("version-9-" + GetParam());
  std::ofstream(path, std::ios::binary) << bytes;
  Trainer trainer = make_trainer(small_model(), small_adamw, {.batch = 4});
  EXPECT_TRUE(contains(error_of([&] { trainer.load_state(path); }), "a state of version 9"));
}

TEST_P(SavedState, KeepsTheLossScaleAndAnOffloadedOptimizer) {
  const std::string path = temporary("scale-" + GetParam());
  const PlanOptions options{.batch = 4, .precision = Precision::fp16, .loss_scale = 0x1p22F};
  PlanOptions least = options;
  least.budget = Budget::minimum();
  Trainer first(plan_with_link(small_model(), small_adamw, device(), least), device());
  const OwnedBatch batch = OwnedBatch::random(first.fields(), 4, 0);
  for (int i = 0; i < 12; ++i) first.step(batch);
  first.save_state(path, {}, "my notes");
  Trainer second = make_trainer(small_model(), small_adamw, options);
  EXPECT_EQ(second.load_state(path), "my notes");

  const Step expected = first.step(batch);
  const Step step = second.step(batch);
  EXPECT_GT(first.plan().summary().offloaded_bytes, 0);
  EXPECT_LT(step.loss_scale(), options.loss_scale);
  EXPECT_EQ(step.loss_scale(), expected.loss_scale());
  EXPECT_EQ(step.learning_rate(), expected.learning_rate());
  EXPECT_FALSE(step.skipped());
  expect_close(weights_of(second), weights_of(first), 0);
}

}  // namespace
}  // namespace snug::testing
