#include "snug/runtime/cuda/loop_text.h"

#include <bit>

#include "snug/runtime/fail.h"

namespace snug::cuda {

std::string_view loop_library() {
  return R"cuda(
using u64 = unsigned long long;

// N aligned elements as they are stored, which takes fewer registers than their floats would.
template <typename T, int N>
struct Pack {
  static constexpr int kBytes = sizeof(T) * N;
  unsigned words[(kBytes + 3) / 4];

  __device__ void load(const T* from) {
    if constexpr (kBytes >= 16) {
      for (int i = 0; i < kBytes / 16; ++i) {
        const uint4 four = ((const uint4*)from)[i];
        words[4 * i] = four.x, words[4 * i + 1] = four.y, words[4 * i + 2] = four.z, words[4 * i + 3] = four.w;
      }
    } else if constexpr (kBytes == 8) {
      const uint2 two = *(const uint2*)from;
      words[0] = two.x, words[1] = two.y;
    } else if constexpr (kBytes == 4) {
      words[0] = *(const unsigned*)from;
    } else if constexpr (kBytes == 2) {
      words[0] = *(const unsigned short*)from;
    } else {
      words[0] = *(const unsigned char*)from;
    }
  }

  __device__ float operator[](int lane) const {
    if constexpr (sizeof(T) == 4) {
      return __uint_as_float(words[lane]);
    } else if constexpr (sizeof(T) == 2) {
      return lane % 2 ? widen2<T>(words[lane / 2]).y : widen2<T>(words[lane / 2]).x;
    } else {
      return words[lane / 4] >> lane % 4 * 8 & 255;
    }
  }
};

template <int N, typename T>
__device__ void store(T* to, const float* x) {
  constexpr int kBytes = sizeof(T) * N;
  unsigned words[(kBytes + 3) / 4] = {};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if constexpr (sizeof(T) == 4) {
      words[i] = __float_as_uint(x[i]);
    } else if constexpr (sizeof(T) == 2) {
      if (i % 2 == 0) words[i / 2] = narrow2<T>(x[i], x[i + (N > 1)]);
    } else {
      words[i / 4] |= (unsigned)x[i] << i % 4 * 8;
    }
  }
  if constexpr (kBytes >= 16) {
    for (int i = 0; i < kBytes / 16; ++i)
      ((uint4*)to)[i] = make_uint4(words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]);
  } else if constexpr (kBytes == 8) {
    *(uint2*)to = make_uint2(words[0], words[1]);
  } else if constexpr (kBytes == 4) {
    *(unsigned*)to = words[0];
  } else if constexpr (kBytes == 2) {
    *(unsigned short*)to = words[0];
  } else {
    *(unsigned char*)to = words[0];
  }
}

__device__ inline u64 random_bits(u64 key, u64 place) {
  u64 bits = key + (place + 1) * 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebULL;
  return bits ^ bits >> 31;
}

// By way of the exponent, as converting an integer is slow.
__device__ inline float quarter(u64 word, unsigned which) {
  return __uint_as_float(0x4b000000 | (unsigned)(word >> which * 16) & 0xffff) - 0x1p23f;
}

__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// x / pi, less the nearest even number. sinf would take a stack for this, which costs memory on every thread of a card.
__device__ inline float half_turns(float x) {
  const float high = x * 0x1.45f306p-2f;
  return high - 2 * rintf(high / 2) + fmaf(x, 0x1.b93910p-27f, fmaf(x, 0x1.45f306p-2f, -high));
}
)cuda";
}

std::string_view type_name(DType dtype) {
  switch (dtype) {
    case DType::f16: return "f16";
    case DType::bf16: return "bf16";
    case DType::u8: return "unsigned char";
    case DType::i64: fail("a generated kernel cannot hold int64");
    default: return "float";
  }
}

std::string literal(float number) { return fmt::format("__uint_as_float({:#x}u)", std::bit_cast<uint32_t>(number)); }

std::string_view pattern_of(Primitive kind) {
  using P = Primitive;
  switch (kind) {
    case P::to_integer: return "__int_as_float(__float2int_rz({0}))";
    case P::from_integer: return "(float)__float_as_int({0})";
    case P::round_f16: return "widen2<f16>(narrow2<f16>({0}, 0)).x";
    case P::round_bf16: return "widen2<bf16>(narrow2<bf16>(0, {0})).y";
    case P::abs: return "fabsf({0})";
    case P::floor: return "floorf({0})";
    case P::sqrt: return "sqrtf({0})";
    case P::rsqrt: return "rsqrtf({0})";
    case P::fast_reciprocal: return "fast_reciprocal({0})";
    case P::fast_exp2: return "fast_exp2({0})";
    case P::exp: return "expf({0})";
    case P::log: return "logf({0})";
    case P::log1p: return "log1pf({0})";
    case P::sin: return "sinpif(half_turns({0}))";
    case P::cos: return "cospif(half_turns({0}))";
    case P::tanh: return "tanhf({0})";
    case P::sigmoid: return "fast_reciprocal(1 + fast_exp2(-1.44269504f * {0}))";
    case P::erf: return "erff({0})";
    case P::add: return "{0} + {1}";
    case P::subtract: return "{0} - {1}";
    case P::multiply: return "{0} * {1}";
    case P::divide: return "{0} / {1}";
    case P::pow: return "powf({0}, {1})";
    case P::minimum: return "{0} < {1} || {0} != {0} ? {0} : {1}";
    case P::maximum: return "{0} > {1} || {0} != {0} ? {0} : {1}";
    case P::less: return "{0} < {1}";
    case P::less_equal: return "{0} <= {1}";
    case P::equal: return "{0} == {1}";
    case P::not_equal: return "{0} != {1}";
    case P::fma: return "fmaf({0}, {1}, {2})";
    case P::where: return "{0} != 0 ? {1} : {2}";
    default: fail("primitive {} is a leaf", static_cast<int>(kind));
  }
}

}  // namespace snug::cuda
