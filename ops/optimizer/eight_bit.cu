#include "snug/ops/cuda/block_reduce.cuh"
#include "snug/ops/optimizer/eight_bit.h"
#include "snug/ops/optimizer/many_tensors.cuh"
#include "snug/ops/optimizer/quad.cuh"

namespace snug {
namespace {

using namespace cuda;
using Octet = EightBitUpdate::Octet;

// A warp takes each block of codes.
struct UpdateOctet {
  static constexpr int kWidth = Octet::kWidth;
  static_assert(kWarp * kWidth == EightBitUpdate::kBlock);
  UpdateScalars step;

  __device__ void operator()(const EightBitUpdate::Parameter& parameter, int64_t first, int /*count*/) const {
    if (*step.skip) return;
    const AdamRule rule = AdamRule().at(step, parameter.row);
    const float factor = *step.factor;
    Octet octet = Octet::load(parameter, first);
#pragma unroll
    for (int half = 0; half < kWidth; half += Quad::kWidth) {
      // Past the end the weights, gradients and moments are all 0, and stay so.
      const int64_t at = first + half;
      const auto count = static_cast<int>(std::min<int64_t>(parameter.length - at, +Quad::kWidth));
      Quad weights = Quad::load(parameter.weights + at, count);
      const Quad gradients = Quad::load(parameter.gradients + at, count);
#pragma unroll
      for (int i = 0; i < Quad::kWidth; ++i)
        rule.apply(weights.at[i], octet.means[half + i], octet.squares[half + i], gradients.at[i] * factor);
      weights.store(parameter.weights + at, count);
    }
    int mean_top = 0;
    int square_top = 0;
    octet.raise(mean_top, square_top);
#pragma unroll
    for (int apart = kWarp / 2; apart > 0; apart /= 2) {
      mean_top = max(mean_top, __shfl_xor_sync(~0U, mean_top, apart));
      square_top = max(square_top, __shfl_xor_sync(~0U, square_top, apart));
    }
    __syncwarp();  // every lane has read the old bases
    octet.store(parameter, first, mean_top, square_top, EightBitUpdate::key_for(step, parameter.row));
  }
};

}  // namespace

void EightBitUpdate::run_cuda(const Call& call, Context& context) const {
  for_each_run(context, parameters(call), UpdateOctet{UpdateScalars::of(call)});
}

}  // namespace snug
