#pragma once

#include <fstream>
#include <sstream>

#include "tests/support/fixtures.h"

namespace snug::testing {

/// A tiny training run with all its files, in a folder of its own.
class RunInFolder : public ::testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder); }
  void TearDown() override { std::filesystem::remove_all(folder); }

  static std::string contents(const std::filesystem::path& path) {
    std::ostringstream text;
    text << std::ifstream(path, std::ios::binary).rdbuf();
    return text.str();
  }
  static void put(const std::filesystem::path& path, const std::string& text) {
    std::ofstream(path, std::ios::binary) << text;
  }

  static Plan plan_at_rate(double lr) {
    const Model model = classifier({4}, [](const Scope& s, Value x) { return linear(s / "fc", x, {.features = 3}); });
    return make_plan(model, Sgd{.lr = lr, .momentum = 0.9}, open_device("cpu"), {.batch = 4});
  }
  RunResult run(const RunOptions& run_options, const TrainerOptions& start = {}) const {
    Trainer trainer(plan, device, start);
    return run_training(trainer, data, run_options);
  }

  const std::filesystem::path folder = temporary("run");
  const Device device = open_device("cpu");
  Plan plan = plan_at_rate(0.1);
  /// Two steps an epoch. The held-out samples follow another pattern, so the first epoch is the best.
  Data data{synthetic(8).train, synthetic(4, 1).train};
  RunOptions options{.epochs = 3,
                     .weights = folder / "w.safetensors",
                     .state = folder / "run.state",
                     .log = folder / "log.csv",
                     .curve = folder / "loss.svg"};
};

}  // namespace snug::testing
