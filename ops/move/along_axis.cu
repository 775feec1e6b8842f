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

}  // namespace

void Softmax::run_cuda(const Call& call, Context& context) const {
  const int64_t count = axis_.outer * axis_.inner;
  // Lines that are short, or that lie side by side in memory, get a thread each.
  if (axis_.extent < kWarp || axis_.inner >= kWarp)
    return for_each_index(context, count, SoftmaxLine<Alone<float>>{lines(call)});
  for_each_index(context, count * kWarp, SoftmaxLine<WarpTeam>{lines(call)});
}

void Gather::run_cuda(const Call& call, Context& context) const {
  for_each_index(context, call.outputs[0].elements(), element(call));
}

}  // namespace snug
