#pragma once

#include <cstdint>

// What hides Turing's lacks from the tensor-core kernels. It comes after the instructions that it is written in.
namespace snug::mma {

SNUG_INLINE int least(int a, int b) { return a < b ? a : b; }
SNUG_INLINE int most(int a, int b) { return a > b ? a : b; }
SNUG_INLINE int lane() { return thread_index() & 31; }

/// Eight 16-bit numbers.
struct alignas(16) Chunk {
  uint32_t pairs[4];
};

SNUG_INLINE Chunk load_chunk(const uint16_t* source, bool real) {
  return real ? load_global(reinterpret_cast<const Chunk*>(source)) : Chunk{};
}

/// It is in shared memory after `finish_copies` and a barrier. Without `real` it is zeros.
SNUG_INLINE void copy_chunk(int address, const uint16_t* source, bool real) {
  if (on_turing()) {
    store_shared(address, load_chunk(source, real));
  } else {
    start_copy(address, source, real);
  }
}

SNUG_INLINE void copy_word(int address, const void* source) {
  if (on_turing()) {
    store_shared(address, load_global(static_cast<const uint32_t*>(source)));
  } else {
    start_word(address, source);
  }
}

/// [16x8] += a[16x16] b[16x8]
SNUG_INLINE void multiply(float* upper, float* lower, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if (!on_turing()) return multiply_16(upper, lower, a, b0, b1);
  multiply_8(upper, lower, a[0], a[1], b0);
  multiply_8(upper, lower, a[2], a[3], b1);
}

}  // namespace snug::mma
