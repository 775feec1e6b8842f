// ResNet-50's step time against its budget, on the GPU if there is one, and at a smaller size on the CPU.

#include <benchmark/benchmark.h>

#include "snug/snug.h"

namespace snug {
namespace {

// The argument is the way from the smallest budget to no limit, in percent.
void step_against_budget(benchmark::State& state) {
  const Device device = open_device("auto", {.exclusive = true});
  const Model model = models::resnet50({.size = device.is_gpu() ? 224 : 64});
  const Sgd sgd{.lr = 0.001, .momentum = 0.9};
  PlanOptions options{.batch = device.is_gpu() ? 256 : 32, .budget = Budget::unlimited()};
  const PlanSummary ends = make_plan(model, sgd, device, options).summary();
  options.budget = ends.minimum_budget_bytes + (ends.peak_bytes - ends.minimum_budget_bytes) * state.range(0) / 100;

  Trainer trainer(make_plan(model, sgd, device, options), device);
  while (state.KeepRunning()) {
    Loader batches(synthetic(options.batch).train, trainer, {.batches = device.is_gpu() ? 30 : 5});
    state.SetIterationTime(train(trainer, batches).step_ms / 1e3);
  }
  state.counters["MiB"] = static_cast<double>(trainer.plan().summary().peak_bytes) / 1_MiB;
  state.counters["estimated_ms"] = trainer.plan().summary().step_ms;
}

BENCHMARK(step_against_budget)
    ->Arg(0)
    ->Arg(10)
    ->Arg(25)
    ->Arg(50)
    ->Arg(100)
    ->Iterations(1)
    ->UseManualTime()
    ->Unit(benchmark::kMillisecond);

// What it costs not to take the GPU exclusively. The arguments are whether it does, and the batch.
void step_as_a_guest(benchmark::State& state) {
  const Device device = open_device("auto", {.exclusive = state.range(0) == 1});
  if (!device.is_gpu()) return state.SkipWithError("no GPU");
  Trainer trainer(make_plan(models::resnet50(), Sgd{.lr = 0.001, .momentum = 0.9}, device, {.batch = state.range(1)}),
                  device);
  while (state.KeepRunning()) {
    Loader batches(synthetic(state.range(1)).train, trainer, {.batches = 30});
    state.SetIterationTime(train(trainer, batches).step_ms / 1e3);
  }
}

BENCHMARK(step_as_a_guest)
    ->ArgsProduct({{0, 1}, {32, 256}})
    ->Iterations(1)
    ->UseManualTime()
    ->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace snug
