// The host's share of a step: making a batch of images, and laying it out as the device stores it.

#include <benchmark/benchmark.h>

#include "snug/snug.h"
#include "snug/train/data/layout.h"

namespace snug {
namespace {

void lay_out_images(benchmark::State& state, DType stored) {
  const TensorType type{{64, 3, 224, 224}, stored};
  const std::vector<std::byte> host(type.elements() * size_of(type.host_dtype()));
  std::vector<std::byte> target(type.bytes());
  while (state.KeepRunning()) to_storage(host.data(), type, type.shape[0], target.data());
  state.SetItemsProcessed(static_cast<int64_t>(state.iterations()) * type.shape[0]);
}

void load_images(benchmark::State& state, Data (*open)()) {
  constexpr int64_t kBatch = 64;
  constexpr int64_t kBatches = 20;
  const Device cpu = open_device("cpu");
  const Model model = classifier({3, 224, 224}, [](const Scope&, Value x) { return flatten(global_avg_pool2d(x)); });
  const Trainer trainer(make_evaluation_plan(model, cpu, {.batch = kBatch}), cpu);
  const Data data = open();
  while (state.KeepRunning()) {
    for (const Batch& batch : Loader(data.train, trainer, {.batches = kBatches})) benchmark::DoNotOptimize(&batch);
  }
  state.SetItemsProcessed(static_cast<int64_t>(state.iterations()) * kBatch * kBatches);
}

BENCHMARK_CAPTURE(lay_out_images, fp16, DType::f16);
BENCHMARK_CAPTURE(lay_out_images, bytes, DType::u8);
BENCHMARK_CAPTURE(load_images, synthetic, [] { return synthetic(1 << 16); })->UseRealTime();
BENCHMARK_CAPTURE(load_images, fashion_mnist, [] { return fashion_mnist(); })->UseRealTime();

}  // namespace
}  // namespace snug
