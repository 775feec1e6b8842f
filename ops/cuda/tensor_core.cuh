#pragma once

#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

// Ampere's asynchronous copies and matrix instructions. On older cards they compile to nothing and are never launched.
namespace snug::cuda {

#if __CUDA_ARCH__ >= 800
#define SNUG_AMPERE_ASM(...) asm volatile(__VA_ARGS__)
#else
#define SNUG_AMPERE_ASM(...) __trap()
#endif

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Starts a copy of 16 bytes to shared memory, or without `real` writes zeros.
__device__ inline void copy_16(uint32_t target, const void* source, bool real = true) {
  SNUG_AMPERE_ASM("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
                  "r"(real ? 16 : 0)
                  : "memory");
}

__device__ inline void wait_for_copies() { SNUG_AMPERE_ASM("cp.async.wait_all;" ::: "memory"); }

/// Loads four 8x8 matrices. Each lane gives the address of one row.
template <bool Transposed>
__device__ void load_matrices(uint32_t (&to)[4], uint32_t row) {
  if constexpr (Transposed) {
    SNUG_AMPERE_ASM("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                    : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                    : "r"(row)
                    : "memory");
  } else {
    SNUG_AMPERE_ASM("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                    : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                    : "r"(row)
                    : "memory");
  }
}

/// sums[16x8] += a[16x16] b[16x8]
template <typename T>
__device__ void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define SNUG_MMA(types)                                                        \
  SNUG_AMPERE_ASM("mma.sync.aligned.m16n8k16.row.col.f32." types               \
                  ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
                  : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
                  : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, __half>) {
    SNUG_MMA("f16.f16");
  } else {
    SNUG_MMA("bf16.bf16");
  }
#undef SNUG_MMA
}

/// The byte offset of a 16-byte chunk in a shared tile with `Chunks` to a row, permuted so that eight rows' chunks of
/// one column fall in different banks.
template <int Chunks>
__device__ uint32_t swizzled(int row, int chunk) {
  return (row * Chunks + (chunk ^ (row & 7))) * 16;
}

}  // namespace snug::cuda
