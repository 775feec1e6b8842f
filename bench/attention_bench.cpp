// One layer of attention at the shapes of real models, timed inside a profiled step. The argument is the architecture
// whose kernels run, or 0 for the card's own. bench/attention.py sets these beside PyTorch.

#include <benchmark/benchmark.h>

#include "snug/snug.h"

namespace snug {
namespace {

struct AttentionShape {
  int64_t batch, tokens, heads, key_heads, head_size;
  bool causal = true;
  int64_t windows = 1;  // with more, it has a trained bias
};

void attention_layer(benchmark::State& state, const AttentionShape& shape) {
  const int architecture = static_cast<int>(state.range(0));
  const Device device = open_device("auto", {.exclusive = true, .architecture = architecture});
  if (!device.is_gpu()) return state.SkipWithError("no GPU");
  const Model model([&](const Scope& s) {
    const Value x = s.input("x", {shape.windows, shape.tokens, 1});
    const auto operand = [&](const char* name, int64_t heads) {
      return x * s.parameter(name, {shape.tokens, heads * shape.head_size}, Init::normal(1));
    };
    AttentionOptions options{.heads = shape.heads, .causal = shape.causal, .key_heads = shape.key_heads};
    if (shape.windows > 1)
      options.bias = s.parameter("bias", {shape.heads, shape.tokens, shape.tokens}, Init::normal(1));
    const Value y =
        attention(s, operand("q", shape.heads), operand("k", shape.key_heads), operand("v", shape.key_heads), options);
    return ModelResult{.losses = {{"loss", mean(y * x)}}};
  });
  const Precision precision = architecture == 75 ? Precision::fp16 : Precision::bf16;
  Trainer trainer(make_plan(model, Sgd{.lr = 0}, device, {.batch = shape.batch, .precision = precision}), device);
  Loader loader(synthetic(shape.batch).train, trainer);
  const Batch& data = *loader.begin();

  double forward_ms = 0;
  double gradient_ms = 0;
  while (state.KeepRunning()) {
    const double before = forward_ms + gradient_ms;
    for (const OpProfile& launch : trainer.profile_step(data)) {
      if (launch.op.starts_with("attention")) (launch.op == "attention" ? forward_ms : gradient_ms) += launch.ms;
    }
    state.SetIterationTime((forward_ms + gradient_ms - before) / 1e3);
  }
  state.counters["forward_us"] = benchmark::Counter(1e3 * forward_ms, benchmark::Counter::kAvgIterations);
  state.counters["gradient_us"] = benchmark::Counter(1e3 * gradient_ms, benchmark::Counter::kAvgIterations);
}

const auto over_architectures = [](auto* each) {
  each->Arg(0)->Arg(86)->Arg(75)->Iterations(6)->UseManualTime()->Unit(benchmark::kMicrosecond);
};

BENCHMARK_CAPTURE(attention_layer, gpt2, {16, 1024, 12, 12, 64})->Apply(over_architectures);
BENCHMARK_CAPTURE(attention_layer, llama_1b, {8, 2048, 32, 8, 64})->Apply(over_architectures);
BENCHMARK_CAPTURE(attention_layer, llama_8b, {4, 2048, 32, 8, 128})->Apply(over_architectures);
BENCHMARK_CAPTURE(attention_layer, llama_8b_long, {1, 32768, 32, 8, 128})->Apply(over_architectures);
BENCHMARK_CAPTURE(attention_layer, vit_b_16, {128, 197, 12, 12, 64, false})->Apply(over_architectures);
BENCHMARK_CAPTURE(attention_layer, swin_t, {128, 49, 3, 3, 32, false, 64})->Apply(over_architectures);

}  // namespace
}  // namespace snug
