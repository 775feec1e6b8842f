#pragma once

// All that the tensor-core kernels ask of a GPU. The tests put an emulated thread block in this file's place.
// An address in shared memory is an offset in bytes.
namespace snug::mma {

#define SNUG_INLINE __forceinline__
#define SNUG_UNROLL _Pragma("unroll")
#define SNUG_UNROLL_4 _Pragma("unroll 4")
#define SNUG_NO_UNROLL _Pragma("unroll 1")

/// Gives a family of kernels `spec()`, the constants that it is compiled for.
#define SNUG_DEFINE_SPEC(Type) \
  constexpr Type spec() {      \
    Type s;                    \
    SNUG_FILL_SPEC             \
    return s;                  \
  }

constexpr bool in_bf16() { return SNUG_BF16; }
/// Turing has only m16n8k8, and no asynchronous copies.
constexpr bool on_turing() { return SNUG_TURING; }

extern __shared__ __align__(1024) char shared_memory[];

SNUG_INLINE int thread_index() { return threadIdx.x; }
/// For a number that is the same in all lanes. It tells the compiler so, which then keeps it once for the warp.
SNUG_INLINE int uniform(int number) { return __shfl_sync(~0U, number, 0); }
SNUG_INLINE unsigned block_index() { return blockIdx.x; }
SNUG_INLINE void sync_block() { __syncthreads(); }
SNUG_INLINE void sync_warp() { __syncwarp(); }
SNUG_INLINE bool any_lane(bool vote) { return __any_sync(~0U, vote); }
template <typename Word>
SNUG_INLINE Word from_lane_xor(Word word, int mask) {
  return __shfl_xor_sync(~0U, word, mask);
}

SNUG_INLINE float infinity() { return __int_as_float(0x7f800000); }
SNUG_INLINE float power_of_2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
SNUG_INLINE float logarithm_2(float x) { return __log2f(x); }
SNUG_INLINE float quotient(float a, float b) { return __fdividef(a, b); }
SNUG_INLINE uint32_t pack(float low, float high) {
  return in_bf16() ? narrow2<bf16>(low, high) : narrow2<f16>(low, high);
}
SNUG_INLINE float unpack(uint32_t pair, int half) {
  const float2 both = in_bf16() ? widen2<bf16>(pair) : widen2<f16>(pair);
  return half ? both.y : both.x;
}
/// A pair of the same half of two pairs.
SNUG_INLINE uint32_t pair_of(uint32_t low, uint32_t high, int half) {
  // Volatile, or it would be put off until its use, and both would stay in registers.
  asm volatile("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(half ? 0x7632 : 0x5410));
  return low;
}

template <typename T>
SNUG_INLINE T load_global(const T* source) {
  if constexpr (sizeof(T) == 16) {
    const uint4 words = __ldg(reinterpret_cast<const uint4*>(source));
    T value;
    memcpy(&value, &words, sizeof(T));
    return value;
  } else {
    return __ldg(source);
  }
}
template <typename T>
SNUG_INLINE void store_global(T* target, const T& value) {
  *target = value;
}
template <typename T>
SNUG_INLINE T load_shared(int address) {
  return *reinterpret_cast<const T*>(shared_memory + address);
}
template <typename T>
SNUG_INLINE void store_shared(int address, const T& value) {
  *reinterpret_cast<T*>(shared_memory + address) = value;
}

SNUG_INLINE uint32_t in_window(int address) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared_memory)) + address;
}

/// Starts a copy of 16 bytes, or without `real` writes zeros and reads nothing.
SNUG_INLINE void start_copy(int address, const void* source, bool real) {
  if constexpr (!on_turing()) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(in_window(address)), "l"(source),
                 "r"(real ? 16 : 0)
                 : "memory");
  }
}
SNUG_INLINE void start_word(int address, const void* source) {
  if constexpr (!on_turing())
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(in_window(address)), "l"(source) : "memory");
}
SNUG_INLINE void finish_copies() {
  if constexpr (!on_turing()) asm volatile("cp.async.wait_all;" ::: "memory");
}

/// Loads four 8x8 matrices. Each lane gives the address of one row.
SNUG_INLINE void load_matrices(uint32_t (&to)[4], int address, bool transposed) {
#define SNUG_LDMATRIX(how)                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                   \
               : "r"(in_window(address))                                              \
               : "memory")
  if (transposed) {
    SNUG_LDMATRIX(".trans");
  } else {
    SNUG_LDMATRIX("");
  }
}

/// [16x8] += a[16x16] b[16x8]. `upper` and `lower` each point to two sums, of the lane's two rows.
SNUG_INLINE void multiply_16(float* upper, float* lower, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define SNUG_MMA(types)                                                         \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." types                   \
               ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"     \
               : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1]) \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (in_bf16()) {
    SNUG_MMA("bf16.bf16");
  } else if constexpr (!on_turing()) {
    SNUG_MMA("f16.f16");
  }
}

/// The same for a[16x8] b[8x8], in FP16.
SNUG_INLINE void multiply_8(float* upper, float* lower, uint32_t a0, uint32_t a1, uint32_t b) {
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
               : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
               : "r"(a0), "r"(a1), "r"(b));
}

}  // namespace snug::mma
