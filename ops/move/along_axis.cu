#include "snug/ops/cuda/block_reduce.cuh"
#include "snug/ops/move/gather.h"
#include "snug/ops/reduce/softmax.h"

namespace snug {
namespace {

using namespace cuda;

struct WarpTeam {
  using Sum = float;
  static constexpr int kSize = kWarp;
  int lane;

  __device__ float sum(float value) const { return warp_reduce(value); }
  __device__ float largest(float value) const { return warp_reduce(value, Larger()); }
};

template <typename Team>
struct SoftmaxLine {
  Softmax::Lines lines;

  __device__ void operator()(int64_t index) const {
    lines.run(index / Team::kSize, Team{static_cast<int>(index % Team::kSize)});
  }
};

// A block shares a long search.
__global__ void __launch_bounds__(kThreads) scatter_kernel(const __grid_constant__ Gather::Element element) {
  __shared__ float by_warp[kWarps];
  const float part = warp_reduce(element.scattered(blockIdx.x, threadIdx.x, kThreads));
  if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = part;
  __syncthreads();
  if (threadIdx.x > 0) return;
  float sum = 0;
  for (const float warp_sum : by_warp) sum += warp_sum;
  element.out[blockIdx.x] = sum;
}

}  // namespace

void Softmax::run_cuda(const Call& call, Context& context) const {
  const int64_t count = axis_.outer * axis_.inner;
  // Lines that are short, or that lie side by side in memory, get a thread each.
  if (axis_.extent < kWarp || axis_.inner >= kWarp)
    return for_each_index(context, count, SoftmaxLine<Alone<float>>{lines(call)});
  for_each_index(context, count * kWarp, SoftmaxLine<WarpTeam>{lines(call)});
}

void Gather::run_cuda(const Call& call, Context& context) const {
  const Element work = element(call);
  const int64_t places = call.outputs[0].elements();
  if (scatters_ && work.picks >= kThreads && places <= INT32_MAX) return launch(context, scatter_kernel, places, work);
  for_each_index(context, places, work);
}

}  // namespace snug
