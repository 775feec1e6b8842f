#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "snug/ops/mma/tensor_map.h"

// A GPU's thread block on the CPU, in the place of ops/mma/instructions.cuh and of Hopper's. Fragments lie as
// in the PTX manual.
//
// Each warp runs alone until it must wait for another, an asynchronous copy spoils its target until it is waited for, a
// team's product gives its sums only then, and shared memory starts as NaN. So a missing barrier or wait gives a wrong
// result.
namespace snug::mma {

struct Emulation {
  /// The first access out of bounds or alignment, or instruction that not all threads reached.
  std::string fault;
  int64_t products = 0;        // of 16x8x8
  int64_t bank_conflicts = 0;  // of `load_matrices`
};

struct BlockForm {
  bool bf16 = false;
  bool turing = false;
  int warps = 0;
  int shared_bytes = 0;
  bool hopper = false;
};
Emulation emulate_blocks(const BlockForm& form, int64_t blocks, const std::vector<std::span<std::byte>>& memory,
                         bool last_warp_first, const std::function<void()>& kernel);

template <typename AnySpec>
inline AnySpec emulated_spec;

/// Runs `kernel` on every thread of every block. It may touch only the `memory`.
template <typename AnySpec>
Emulation emulate(const AnySpec& spec, int64_t blocks, const std::vector<std::span<std::byte>>& memory,
                  bool last_warp_first, const std::function<void()>& kernel) {
  emulated_spec<AnySpec> = spec;
  BlockForm form{spec.bf16, spec.turing, spec.warps, spec.shared_bytes()};
  if constexpr (requires { spec.hopper; }) form.hopper = spec.hopper;
  return emulate_blocks(form, blocks, memory, last_warp_first, kernel);
}

#define SNUG_INLINE inline
#define SNUG_UNROLL
#define SNUG_UNROLL_4
#define SNUG_NO_UNROLL
#define SNUG_DEFINE_SPEC(Type) \
  inline const Type& spec() { return emulated_spec<Type>; }

bool in_bf16();
bool on_turing();

int thread_index();
inline int uniform(int number) { return number; }
unsigned block_index();
void sync_block();
void sync_warp();
bool any_lane(bool vote);
uint32_t exchange_word(uint32_t word, int mask);
template <typename Word>
Word from_lane_xor(Word word, int mask) {
  auto parts = std::bit_cast<std::array<uint32_t, sizeof(Word) / 4>>(word);
  for (uint32_t& part : parts) part = exchange_word(part, mask);
  return std::bit_cast<Word>(parts);
}

inline float infinity() { return INFINITY; }
inline float power_of_2(float x) { return x < -126 ? 0 : std::exp2(x); }
inline float logarithm_2(float x) { return std::log2(x); }
inline float quotient(float a, float b) { return a / b; }
uint32_t pack(float low, float high);
float unpack(uint32_t pair, int half);
inline uint32_t pair_of(uint32_t low, uint32_t high, int half) {
  return (low >> 16 * half & 0xffff) | high >> 16 * half << 16;
}

/// Where such an access goes: to the place itself, or after a fault to a harmless one.
void* global_place(const void* pointer, size_t bytes);
void* shared_place(int address, size_t bytes);

template <typename T>
T load_global(const T* source) {
  T value;
  std::memcpy(&value, global_place(source, sizeof(T)), sizeof(T));
  return value;
}
template <typename T>
void store_global(T* target, const T& value) {
  std::memcpy(global_place(target, sizeof(T)), &value, sizeof(T));
}
template <typename T>
T load_shared(int address) {
  T value;
  std::memcpy(&value, shared_place(address, sizeof(T)), sizeof(T));
  return value;
}
template <typename T>
void store_shared(int address, const T& value) {
  std::memcpy(shared_place(address, sizeof(T)), &value, sizeof(T));
}

void start_copy(int address, const void* source, bool real);
void start_word(int address, const void* source);
void finish_copies();
void load_matrices(uint32_t (&to)[4], int address, bool transposed);
void multiply_16(float* upper, float* lower, const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void multiply_8(float* upper, float* lower, uint32_t a0, uint32_t a1, uint32_t b);

// Hopper's. A TensorMap holds a TiledTensor here.
inline uint32_t in_window(int address) { return address; }
inline bool elected() { return thread_index() % 32 == 0; }
void make_barrier(int barrier, int arrivals);
inline void publish_barriers() {}
void arrive(int barrier);
void expect_bytes(int barrier, int bytes);
void await_phase(int barrier, int parity);
void start_tile(int address, const TensorMap& map, int feature, int head, int token, int sample, int barrier);
inline void pin(float& /*sum*/) {}
inline void pin(uint32_t& /*pair*/) {}
inline void open_products() {}
void close_products();
void await_products(bool but_last);
void start_product(float* upper, float* lower, int columns, uint32_t a, uint32_t b, bool adds, bool upright = false);
void start_product(float* upper, float* lower, int columns, const uint32_t (&a)[4], uint32_t b);

}  // namespace snug::mma
