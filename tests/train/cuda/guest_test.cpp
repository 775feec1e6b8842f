#include <cuda_runtime_api.h>

#include <atomic>
#include <future>

#include "snug/runtime/shared_library.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

// Allocates, fills, waits for the whole device and frees, as careless code does. Returns the first failure.
std::string use_cuda_until(const std::atomic<bool>& stop) {
  for (int round = 0; !stop; ++round) {
    void* memory = nullptr;
    unsigned char last = 0;
    for (const cudaError_t status :
         {cudaMalloc(&memory, 1_GiB), cudaMemset(memory, round, 1_MiB), cudaDeviceSynchronize(),
          cudaMemcpy(&last, memory, 1, cudaMemcpyDeviceToHost), cudaFree(memory)}) {
      if (status != cudaSuccess) return cudaGetErrorString(status);
    }
    if (last != round % 256) return "wrong bytes";
  }
  return "no error";
}

Tensors train_weights() {
  const Device device = open_device("cuda");
  Trainer trainer(
      make_plan(models::resnet18({.size = 64}), Sgd{.momentum = 0.9}, device, {.batch = 32, .budget = 1_GiB}), device);
  run_training(trainer, synthetic(64), {.epochs = 3});
  return weights_of(trainer);
}

TEST(CudaGuest, TrainsTheSameBesideAThreadThatUsesCuda) {
  if (!has_gpu()) GTEST_SKIP() << "no GPU";
  const Tensors alone = train_weights();
  std::atomic<bool> stop = false;
  auto neighbour = std::async(std::launch::async, use_cuda_until, std::cref(stop));
  EXPECT_EQ(error_of<Error>([&] { expect_close(train_weights(), alone, 0); }), "no error");
  stop = true;
  EXPECT_EQ(neighbour.get(), "no error");
}

// A second context stands for the application's other card, so that one card is enough.
TEST(CudaGuest, LeavesTheApplicationsContextCurrent) {
  if (!has_gpu()) GTEST_SKIP() << "no GPU";
  const Tensors alone = train_weights();
  const SharedLibrary driver("libcuda.so.1");
  void* own = nullptr;
  ASSERT_EQ(driver.find<int(void**, unsigned, int)>("cuCtxCreate_v2")(&own, 0, 0), 0);
  EXPECT_EQ(error_of<Error>([&] { expect_close(train_weights(), alone, 0); }), "no error");
  void* current = nullptr;
  driver.find<int(void**)>("cuCtxGetCurrent")(&current);
  EXPECT_EQ(current, own);
  driver.find<int(void*)>("cuCtxDestroy_v2")(own);
}

}  // namespace
}  // namespace snug::testing
