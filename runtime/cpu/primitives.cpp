#include "snug/runtime/cpu/primitives.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "snug/runtime/cpu/convert.h"
#include "snug/runtime/fail.h"

namespace snug::cpu {
namespace {

// The C library's exp and tanh are calls, which keep a loop from being vectorised, and activations spend their time
// in them.

constexpr float kRounder = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits

// e^r 2^n for |r| <= ln(2) / 2, given n + kRounder. Two factors reach denormals and infinity.
inline float scaled_exp(float r, float shifted) {
  const float series =
      1 + r + r * r * (0.5F + r * (1 / 6.F + r * (1 / 24.F + r * (1 / 120.F + r * (1 / 720.F + r * (1 / 5040.F))))));
  const uint32_t biased = std::bit_cast<uint32_t>(shifted) - std::bit_cast<uint32_t>(kRounder) + 2 * 127;
  return series * std::bit_cast<float>(biased / 2 << 23) * std::bit_cast<float>((biased - biased / 2) << 23);
}

inline float bounded(float x, float limit) { return x < -limit ? -limit : x > limit ? limit : x; }

inline float vector_exp(float x) {
  x = bounded(x, 105);
  const float shifted = x * std::numbers::log2e_v<float> + kRounder;
  const float n = shifted - kRounder;
  return scaled_exp(x - n * 0.693359375F + n * 2.12194440e-4F, shifted);  // ln 2 in two parts, the first exact
}

inline float vector_exp2(float x) {
  x = bounded(x, 151);
  const float shifted = x + kRounder;
  return scaled_exp((x - (shifted - kRounder)) * std::numbers::ln2_v<float>, shifted);
}

inline float vector_tanh(float x) {
  const float s = x * x;
  const float series =
      x + x * s * (-1 / 3.F + s * (2 / 15.F + s * (-17 / 315.F + s * (62 / 2835.F + s * (-1382 / 155925.F)))));
  const float far = 1 - 2 / (vector_exp(2 * std::abs(x)) + 1);
  return s < 0.1F ? series : std::copysign(far, x);
}

void round_through(DType dtype, const float* x, float* out, int64_t count) {
  std::array<uint16_t, kTileLength> narrow;
  convert(x, DType::f32, narrow.data(), dtype, count);
  convert(narrow.data(), dtype, out, DType::f32, count);
}

}  // namespace

void compute(Primitive kind, const std::array<const float*, 3>& x, float* out, int64_t count) {
  const auto each = [=, a = x[0], b = x[1], c = x[2]]<typename Rule>(const Rule& rule) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (std::is_invocable_v<Rule, float>) {
        out[i] = rule(a[i]);
      } else if constexpr (std::is_invocable_v<Rule, float, float>) {
        out[i] = rule(a[i], b[i]);
      } else {
        out[i] = rule(a[i], b[i], c[i]);
      }
    }
  };
  using P = Primitive;
  switch (kind) {
    case P::from_integer: return each([](float a) { return static_cast<float>(std::bit_cast<int32_t>(a)); });
    case P::to_integer:
      return each([](float a) { return std::bit_cast<float>(std::abs(a) < 0x1p31F ? static_cast<int32_t>(a) : -1); });
    case P::round_f16: return round_through(DType::f16, x[0], out, count);
    case P::round_bf16: return round_through(DType::bf16, x[0], out, count);
    case P::abs: return each([](float a) { return std::abs(a); });
    case P::floor: return each([](float a) { return std::floor(a); });
    case P::sqrt: return each([](float a) { return std::sqrt(a); });
    case P::rsqrt: return each([](float a) { return 1 / std::sqrt(a); });
    case P::fast_reciprocal: return each([](float a) { return 1 / a; });
    case P::fast_exp2: return each([](float a) { return vector_exp2(a); });
    case P::exp: return each([](float a) { return vector_exp(a); });
    case P::log: return each([](float a) { return std::log(a); });
    case P::log1p: return each([](float a) { return std::log1p(a); });
    case P::sin: return each([](float a) { return std::sin(a); });
    case P::cos: return each([](float a) { return std::cos(a); });
    case P::tanh: return each([](float a) { return vector_tanh(a); });
    case P::sigmoid: return each([](float a) { return 1 / (1 + vector_exp(-a)); });
    case P::erf: return each([](float a) { return std::erf(a); });
    case P::add: return each([](float a, float b) { return a + b; });
    case P::subtract: return each([](float a, float b) { return a - b; });
    case P::multiply: return each([](float a, float b) { return a * b; });
    case P::divide: return each([](float a, float b) { return a / b; });
    case P::pow: return each([](float a, float b) { return std::pow(a, b); });
    case P::minimum: return each([](float a, float b) { return a < b || std::isnan(a) ? a : b; });
    case P::maximum: return each([](float a, float b) { return a > b || std::isnan(a) ? a : b; });
    case P::less: return each([](float a, float b) { return a < b ? 1.F : 0.F; });
    case P::less_equal: return each([](float a, float b) { return a <= b ? 1.F : 0.F; });
    case P::equal: return each([](float a, float b) { return a == b ? 1.F : 0.F; });
    case P::not_equal: return each([](float a, float b) { return a != b ? 1.F : 0.F; });
    case P::fma: return each([](float a, float b, float c) { return a * b + c; });
    case P::where: return each([](float a, float b, float c) { return a != 0 ? b : c; });
    default: fail("primitive {} is a leaf", static_cast<int>(kind));
  }
}

}  // namespace snug::cpu
