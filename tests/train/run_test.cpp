// What a run keeps, and what it must never replace.

#include <algorithm>
#include <cmath>

#include "snug/train/files/history.h"
#include "snug/train/files/outputs.h"
#include "snug/train/loop/step_queue.h"
#include "tests/support/run_folder.h"

namespace snug::testing {
namespace {

namespace fs = std::filesystem;
using Runs = RunInFolder;

std::function<bool()> cancel_at_call(int call) {
  return [calls = std::make_shared<int>(0), call] { return ++*calls >= call; };
}

// The same sample with each label in turn, or with values that are not finite.
class Constant : public Dataset {
 public:
  Constant(int64_t size, float value) : size_(size), value_(value) {}
  int64_t size() const override { return size_; }
  void read(int64_t index, const Sample& sample) const override {
    std::ranges::fill(sample.floats("inputs"), value_);
    sample.integers("labels")[0] = index * 3 / size_;
  }

 private:
  int64_t size_;
  float value_;
};

TEST_F(Runs, AnUnfinishedRunWritesBesideEarlierFilesAndTakesTheirPlaceWhenItEnds) {
  const Paths earlier{options.weights, options.log, options.curve};
  for (const fs::path& path : earlier) put(path, "earlier");
  fs::permissions(options.weights, fs::perms::owner_read | fs::perms::owner_write);
  for (const int call : {1, 4}) {
    options.cancelled = cancel_at_call(call);
    EXPECT_EQ(run(options).weights, folder / "w.unfinished.safetensors");
    for (const fs::path& path : earlier) EXPECT_EQ(contents(path), "earlier");
  }
  options.cancelled = nullptr;
  EXPECT_EQ(run(options).weights, options.weights);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 4);
  EXPECT_EQ(fs::status(options.weights).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(std::ranges::count(contents(options.log), '\n'), 1 + 6 + 3);

  const std::string finished = contents(options.weights);
  options.steps = 100;
  options.cancelled = cancel_at_call(1);
  EXPECT_NE(run(options).weights, options.weights);
  EXPECT_EQ(contents(options.weights), finished);
}

TEST_F(Runs, TheWorkOfEachUnfinishedRunStays) {
  options = {.weights = options.weights, .on_step = [](const RunProgress&) { throw InputError("a bad file"); }};
  for (const char* name : {"w.safetensors", "w.unfinished.safetensors", "w.unfinished-2.safetensors"}) {
    EXPECT_EQ(error_of([&] { run(options); }),
              "a bad file; the weights so far are in '" + (folder / name).string() + "'");
    EXPECT_TRUE(fs::exists(folder / name));
  }
}

TEST_F(Runs, ADivergedRunReplacesNothing) {
  run(options);
  const std::string weights = contents(options.weights);
  const std::string state = contents(options.state);
  for (const double seconds : {60, 0}) {
    for (const int64_t epochs : {4, 30}) {
      plan = plan_at_rate(3e38);
      options.epochs = epochs;
      options.seconds_between_saves = seconds;
      EXPECT_TRUE(contains(error_of<Error>([&] { run(options); }), "not finite"));
      EXPECT_TRUE(contents(options.weights) == weights && contents(options.state) == state) << epochs << ' ' << seconds;
    }
  }
}

TEST_F(Runs, WeightsThatAreNotFiniteAreNeverSaved) {
  Trainer trainer(plan, device);
  trainer.save_weights(options.weights);
  const std::string good = contents(options.weights);
  trainer.set_weight("fc.bias", std::vector{0.0F, INFINITY, 0.0F});
  EXPECT_TRUE(contains(error_of<Error>([&] { trainer.save_weights(options.weights); }), "'fc.bias' is not finite"));
  EXPECT_EQ(contents(options.weights), good);
}

TEST_F(Runs, AnEpochIsChosenOnlyByAFiniteValidationScore) {
  options = {.epochs = 3};
  EXPECT_EQ(run(options).score.value_or(EpochScore()).epoch, 1);
  data.held_out_is_test = true;
  EXPECT_EQ(run(options).score.value_or(EpochScore()).epoch, 3);
  data = {data.train, std::make_shared<Constant>(3, NAN)};
  EXPECT_TRUE(contains(error_of<Error>([&] { run(options); }), "held-out loss is not finite"));
  data.held_out = std::make_shared<Constant>(0, 0);
  EXPECT_TRUE(contains(error_of([&] { run(options); }), "held-out data set is empty"));
}

TEST_F(Runs, TheStateAloneHoldsTheBestEpoch) {
  run({.epochs = 3, .weights = folder / "unbroken"});
  for (const int64_t epochs : {1, 2, 3}) run({.epochs = epochs, .state = options.state});
  put(options.weights, "another run's");
  EXPECT_EQ(run(options).score.value_or(EpochScore()).epoch, 1);
  EXPECT_EQ(contents(options.weights), contents(folder / "unbroken"));
}

TEST_F(Runs, TheLogKeepsItsRows) {
  options.log = folder / "LOG.CSV";
  run(options);
  const std::string first = contents(options.log);
  EXPECT_TRUE(first.starts_with("step,loss,"));
  run({.epochs = 4, .state = options.state});
  options.epochs = 5;
  run(options);
  EXPECT_TRUE(contents(options.log).starts_with(first + "9,"));
  put(options.log, "as a spreadsheet saved it");
  options.epochs = 6;
  run(options);
  EXPECT_TRUE(contents(options.log).starts_with("as a spreadsheet saved it\n11,"));
  put(options.log, "step,loss,lr\n");
  options.epochs = 7;
  run(options);
  const std::string narrow = contents(options.log);
  EXPECT_EQ(std::ranges::count(narrow, ','), 2 * std::ranges::count(narrow, '\n'));
}

TEST_F(Runs, OnlyItsOwnWeightsMayReplaceThoseThatItStartedFrom) {
  Trainer(plan, device, {.seed = 1}).save_weights(options.weights);
  Trainer(plan, device, {.seed = 2}).save_weights(folder / "other");
  fs::create_symlink(options.weights, folder / "link");
  const TrainerOptions start{.weights = options.weights};
  for (const auto file : {&RunOptions::state, &RunOptions::log, &RunOptions::curve}) {
    RunOptions one;
    one.*file = folder / "link";
    EXPECT_TRUE(contains(error_of([&] { run(one, start); }), "would replace the input"));
  }
  for (options.epochs = 1; options.epochs <= 3; ++options.epochs) EXPECT_EQ(run(options, start).time.steps, 2);
  EXPECT_TRUE(contains(error_of([&] { run(options, {.weights = folder / "other"}); }), "did not start from"));
}

TEST_F(Runs, TwoCannotShareAFile) {
  fs::create_symlink(options.state, folder / "link");
  options.on_start = [&](int64_t /*steps*/) {
    for (const fs::path& path : {folder / "link", options.weights, options.log})
      EXPECT_TRUE(contains(error_of([&] { run({.state = path}); }), "in use by another run"));
  };
  run(options);
  EXPECT_EQ(run({.epochs = 4, .state = folder / "link"}).time.steps, 2);
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
}

TEST_F(Runs, FilesOnOneDiskShareItsRoom) {
  const Bytes most = static_cast<Bytes>(fs::space(folder).available) / 3 * 2;
  EXPECT_EQ(error_of([&] { check_room({{options.weights, most}}); }), "no error");
  EXPECT_TRUE(contains(error_of([&] { check_room({{options.weights, most}, {options.state, most}}); }), "no space"));
}

TEST_F(Runs, TheHeldOutLossIsTheSameAtAnyBatch) {
  const auto network = [](const Scope& s, Value x) { return linear(s / "fc", x, {.features = 3}); };
  const Model model = classifier({4}, network, DType::f32, {.class_weights = {0, 1, 9}});
  const auto loss_at = [&](int64_t batch) {
    Trainer trainer(make_evaluation_plan(model, device, {.batch = batch}), device);
    return evaluate(trainer, std::make_shared<Constant>(9, 1)).loss;
  };
  for (const int64_t batch : {1, 2, 3, 4}) EXPECT_NEAR(loss_at(batch), loss_at(9), 1e-6) << batch;
}

TEST_F(Runs, TextThatIsNotUtf8IsKept) {
  const std::string latin1 = "caf\xe9";
  Trainer trainer(plan, device);
  trainer.save_state(options.state, {.model = latin1, .class_names = {latin1, "b", "c"}}, latin1);
  run({.state = options.state});
  EXPECT_EQ(trainer.load_state(options.state), latin1);
  trainer.save_weights(options.weights, {.model = latin1, .class_names = {latin1}});
  EXPECT_EQ(read_weights_info(options.weights).model, latin1);
  EXPECT_EQ(read_weights_info(options.weights).class_names, std::vector{latin1});
}

TEST_F(Runs, AWaitForTheLoaderCountsOnlyWhileTheDeviceIsIdle) {
  const Model model = classifier({4}, [](const Scope& s, Value x) { return linear(s / "fc", x, {.features = 3}); });
  const Plan on_gpu = make_plan(model, {}, open_device("h100"), {.batch = 4});
  const double step = on_gpu.summary().step_ms / 1e3;
  EXPECT_EQ(stall_seconds(on_gpu, 0.9 * step, 0.6 * step), 0);
  EXPECT_NEAR(stall_seconds(on_gpu, 3 * step, 2.5 * step), 2 * step, 1e-9);
  EXPECT_EQ(stall_seconds(on_gpu, 3 * step, step), step);
  EXPECT_EQ(stall_seconds(plan, 1e-9, 1e-9), 1e-9);
}

TEST(History, StaysSmallHoweverLongTheRun) {
  History history;
  for (int64_t step = 1; step <= 100'000; ++step) {
    history.losses.add(step, 1);
    history.held_out_losses.add(step, 2);
  }
  EXPECT_LT(history.svg().size() + history.to_text().size(), 100'000U);
  EXPECT_EQ(History::from_text(history.to_text(), "").svg(), history.svg());
}

TEST(History, HoldsAScoreWithMorePairsThanJsonMayHaveValues) {
  History history;
  Metrics& metrics = history.kept.emplace().metrics;
  metrics.recall.resize(1000);
  for (int64_t i = 0; i < 850'000; ++i) metrics.confusion.insert(metrics.confusion.end(), {{i / 1000, i % 1000}, 1});
  EXPECT_EQ(History::from_text(history.to_text(), "").kept.value_or(EpochScore()).metrics.confusion.size(), 850'000U);
}

}  // namespace
}  // namespace snug::testing
