#include <benchmark/benchmark.h>

#include "snug/snug.h"

namespace snug {
namespace {

void plan_for_h100(benchmark::State& state, Model (*make)(const models::ResNetOptions&)) {
  const Device device = open_device("h100", {.exclusive = true});
  PlanSummary summary;
  while (state.KeepRunning()) summary = make_plan(make({}), {.momentum = 0.9}, device, {.budget = 4_GiB}).summary();
  state.counters["recomputed_ops"] = static_cast<double>(summary.recomputed_ops);
  state.counters["arena_over_live_peak"] =
      static_cast<double>(summary.arena_bytes) / static_cast<double>(summary.live_peak_bytes);
}

BENCHMARK_CAPTURE(plan_for_h100, resnet18, models::resnet18)->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(plan_for_h100, resnet50, models::resnet50)->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(plan_for_h100, resnet152, models::resnet152)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace snug
