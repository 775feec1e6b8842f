// Single kernels, timed inside the profiled step of a model of one layer. The arguments are channels and image size.

#include <benchmark/benchmark.h>

#include <algorithm>

#include "snug/snug.h"

namespace snug {
namespace {

using Layer = Value (*)(const Scope&, Value);

Value conv_3x3(const Scope& s, Value x) { return conv2d(s, x, {.channels = x.shape()[1], .kernel = 3, .padding = 1}); }
Value conv_1x1(const Scope& s, Value x) { return conv2d(s, x, {.channels = 4 * x.shape()[1]}); }
Value norm_relu(const Scope& s, Value x) { return relu(batch_norm(s, x)); }
Value norm_add_relu(const Scope& s, Value x) { return relu(batch_norm(s, x) + relu(x)); }
Value max_pool(const Scope& /*s*/, Value x) { return max_pool2d(x, {.kernel = 3, .stride = 2, .padding = 1}); }

void kernel(benchmark::State& state, Layer layer, const char* op) {
  const Device device = open_device("auto", {.exclusive = true});
  const int64_t batch = device.is_gpu() ? 256 : 8;
  const Model model([&](const Scope& s) {
    // A narrow input keeps the upload short, and a parameter makes the layer's input gradient needed.
    const Value input =
        cast(s.input("x", {1, state.range(1), state.range(1)}), device.is_gpu() ? DType::f16 : DType::f32);
    const Value x = input * s.parameter("gain", {state.range(0), 1, 1}, Init::normal(1));
    return ModelResult{.losses = {{"loss", mean(layer(s / "layer", x))}}};
  });
  Trainer trainer(make_plan(model, Sgd{.lr = 0}, device, {.batch = batch}), device);
  Loader loader(synthetic(batch).train, trainer);
  const Batch& data = *loader.begin();

  OpProfile total;
  while (state.KeepRunning()) {
    const std::vector<OpProfile> step = trainer.profile_step(data);
    const auto launch = std::find_if(step.begin(), step.end(), [&](const OpProfile& each) { return each.op == op; });
    if (launch == step.end()) return state.SkipWithError("the step has no such op");
    state.SetIterationTime(launch->ms / 1e3);
    total.bytes += launch->bytes;
    total.flops += launch->flops;
  }
  state.SetBytesProcessed(total.bytes);
  state.counters["flops"] = benchmark::Counter(total.flops, benchmark::Counter::kIsRate);
}

const auto over_stages = [](auto* each) {
  each->Args({64, 56})->Args({256, 14})->Iterations(10)->UseManualTime()->Unit(benchmark::kMicrosecond);
};

BENCHMARK_CAPTURE(kernel, conv_3x3, conv_3x3, "conv2d")->Apply(over_stages);
BENCHMARK_CAPTURE(kernel, conv_3x3_input_gradient, conv_3x3, "conv2d_input_gradient")->Apply(over_stages);
BENCHMARK_CAPTURE(kernel, conv_3x3_weight_gradient, conv_3x3, "conv2d_weight_gradient")->Apply(over_stages);
BENCHMARK_CAPTURE(kernel, conv_1x1, conv_1x1, "conv2d")->Apply(over_stages);
BENCHMARK_CAPTURE(kernel, norm_statistics, norm_relu, "batch_norm_statistics")->Apply(over_stages);
BENCHMARK_CAPTURE(kernel, norm_relu, norm_relu, "batch_norm_relu")->Apply(over_stages);
BENCHMARK_CAPTURE(kernel, norm_add_relu, norm_add_relu, "batch_norm_add_relu")->Apply(over_stages);
BENCHMARK_CAPTURE(kernel, norm_gradient_sums, norm_add_relu, "batch_norm_gradient_sums")->Apply(over_stages);
BENCHMARK_CAPTURE(kernel, norm_input_gradient, norm_relu, "batch_norm_input_gradient")->Apply(over_stages);
BENCHMARK_CAPTURE(kernel, max_pool, max_pool, "max_pool2d")->Apply(over_stages);

}  // namespace
}  // namespace snug
