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
  template <typename T>
  __device__ void store_narrowed(void* target, int count) const {
    struct alignas(8) Pairs {
      Two<T> low, high;
    };
    if (count == kWidth) {
      const Pairs pairs{round_two<T>(at[0], at[1]), round_two<T>(at[2], at[3])};
      return __stwb(static_cast<uint2*>(target), reinterpret_cast<const uint2&>(pairs));
    }
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (i < count) static_cast<T*>(target)[i] = at[i];
    }
  }
};

}  // namespace snug::cuda
