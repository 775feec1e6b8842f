#pragma once

#include "snug/ops/cuda/kernel.cuh"

namespace snug::cuda {

// With one 16-byte access for each thread, a warp's accesses are dense. State on the host needs that, as no cache
// merges them there.
struct alignas(16) Quad {
  static constexpr int kWidth = 4;
  float at[kWidth] = {};

  __device__ static Quad load(const float* source, int count) {
    if (count == kWidth) return *reinterpret_cast<const Quad*>(source);
    Quad quad;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) quad.at[i] = i < count ? source[i] : 0;
    return quad;
  }
  __device__ void store(float* target, int count) const {
    if (count == kWidth) return __stwb(reinterpret_cast<float4*>(target), float4{at[0], at[1], at[2], at[3]});
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (i < count) target[i] = at[i];
    }
  }
};

}  // namespace snug::cuda
