#include <benchmark/benchmark.h>

#include "snug/snug.h"

namespace snug {
namespace {

void plan_for_h100(benchmark::State& state, Model (*make)(const models::ResNetOptions&), Bytes budget) {
  const Device device = open_device("h100", {.exclusive = true});
  PlanSummary summary;
  while (state.KeepRunning()) summary = make_plan(make({}), Sgd{.momentum = 0.9}, device, {.budget = budget}).summary();
  state.counters["recomputed_ops"] = static_cast<double>(summary.recomputed_ops);
  state.counters["arena_over_live_peak"] =
      static_cast<double>(summary.arena_bytes) / static_cast<double>(summary.live_peak_bytes);
}

// 333 bottlenecks of three layers each, on small images.
Model resnet1000(const models::ResNetOptions& /*options*/) {
  return classifier({3, 32, 32}, [](const Scope& s, Value x) {
    const auto layer = [](const Scope& at, Value y, int channels, int kernel) {
      return batch_norm(at / "bn",
                        conv2d(at / "conv", y, {.channels = channels, .kernel = kernel, .padding = kernel / 2}));
    };
    x = layer(s / "stem", x, 256, 3);
    for (int i = 0; i < 333; ++i)
      x = relu(layer(s / i / 2, relu(layer(s / i / 1, relu(layer(s / i / 0, x, 64, 1)), 64, 3)), 256, 1) + x);
    return linear(s / "fc", flatten(global_avg_pool2d(x)), {.features = 10});
  });
}

BENCHMARK_CAPTURE(plan_for_h100, resnet1000, resnet1000, 16_GiB)->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(plan_for_h100, resnet18, models::resnet18, 4_GiB)->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(plan_for_h100, resnet50, models::resnet50, 4_GiB)->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(plan_for_h100, resnet152, models::resnet152, 4_GiB)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace snug
