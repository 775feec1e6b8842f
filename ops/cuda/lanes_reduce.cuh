#pragma once

#include "snug/ops/cuda/block_reduce.cuh"

namespace snug::cuda {

/// Over the `lanes` neighbours that share a row, which are a power of two up to a warp. The whole warp must call it.
template <typename Combine = Plus>
__device__ float lanes_reduce(float value, int lanes, Combine combine = {}) {
#pragma unroll
  for (int apart = kWarp / 2; apart > 0; apart /= 2) {
    if (apart < lanes) value = combine(value, __shfl_xor_sync(~0U, value, apart));
  }
  return value;
}

}  // namespace snug::cuda
