#include "snug/ops/cuda/lanes_reduce.cuh"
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

constexpr int kHeldPlaces = 8;

// For lines that are contiguous and fit the registers of a warp or less. A warp then takes several lines.
__global__ void __launch_bounds__(kThreads)
    short_softmax_kernel(const __grid_constant__ Softmax::Lines lines, int lanes) {
  const int64_t line = static_cast<int64_t>(blockIdx.x) * (kThreads / lanes) + threadIdx.x / lanes;
  const int lane = threadIdx.x & (lanes - 1);
  const int extent = line < lines.axis.outer ? static_cast<int>(lines.axis.extent) : 0;
  const auto for_own = [&](const auto& work) {
#pragma unroll
    for (int k = 0; k < kHeldPlaces; ++k) {
      if (k * lanes + lane < extent) work(k, line * extent + lane + k * lanes);
    }
  };
  float in[kHeldPlaces]{};
  float y[kHeldPlaces]{};
  float part = 0;
  for_own([&](int k, int64_t i) { in[k] = lines.in[i]; });
  if (lines.y) {
    for_own([&](int k, int64_t i) { y[k] = lines.y[i]; });
    for_own([&](int k, int64_t) { part += lines.logarithm ? in[k] : in[k] * y[k]; });
    const float total = lanes_reduce(part, lanes);
    if (lines.logarithm) return for_own([&](int k, int64_t i) { lines.out[i] = in[k] - expf(y[k]) * total; });
    return for_own([&](int k, int64_t i) { lines.out[i] = y[k] * (in[k] - total); });
  }
  float largest = -INFINITY;
  for_own([&](int k, int64_t) { largest = fmaxf(largest, in[k]); });
  largest = lanes_reduce(largest, lanes, Larger());
  for_own([&](int k, int64_t) { part += y[k] = expf(in[k] - largest); });
  const float total = lanes_reduce(part, lanes);
  const float factor = lines.logarithm ? logf(total) : 1 / total;
  for_own([&](int k, int64_t i) { lines.out[i] = lines.logarithm ? in[k] - largest - factor : y[k] * factor; });
}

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
  if (axis_.inner == 1 && axis_.extent <= kWarp * kHeldPlaces) {
    const int lanes = lanes_for(ceil_div(axis_.extent, kHeldPlaces), kWarp);
    return launch(context, short_softmax_kernel, ceil_div(count, kThreads / lanes), lines(call), lanes);
  }
  // Other lines that are short, or that lie side by side in memory, get a thread each.
  if (axis_.extent < kWarp || axis_.inner >= kWarp)
    return for_each_index(context, count, SoftmaxLine<Alone<float>>{lines(call)});
  for_each_index(context, count * kWarp, SoftmaxLine<WarpTeam>{lines(call)});
}

void Gather::run_cuda(const Call& call, Context& context) const {
  const Element work = element(call);
  if (goes_by_lines(work.picks, true)) return for_each_index(context, axis_.outer * axis_.inner, Line{work});
  const int64_t places = call.outputs[0].elements();
  if (scatters_ && work.picks >= kThreads && places <= INT32_MAX) return launch(context, scatter_kernel, places, work);
  for_each_index(context, places, work);
}

}  // namespace snug
