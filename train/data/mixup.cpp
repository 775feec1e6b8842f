#include "snug/train/data/mixup.h"

#include "snug/runtime/random.h"

namespace snug {
namespace {

// Marsaglia and Tsang's method for a shape one higher, and then scaled down. A small shape needs the logarithm's range.
double log_of_gamma_draw(double shape, uint64_t key) {
  const double d = shape + 2.0 / 3;
  for (uint64_t attempt = 0;; ++attempt) {
    const uint64_t own = random_bits(key, attempt);
    const double x = random_normal(own, 0);
    const double v = std::pow(1 + x / std::sqrt(9 * d), 3);
    if (v > 0 && std::log(1 - random_uniform(own, 2)) < x * x / 2 + d * (1 - v + std::log(v)))
      return std::log(d * v) + std::log(1 - random_uniform(own, 3)) / shape;
  }
}

}  // namespace

Mix Mix::draw(float alpha, uint64_t key, int64_t samples) {
  const double odds = log_of_gamma_draw(alpha, random_bits(key, 0)) - log_of_gamma_draw(alpha, random_bits(key, 1));
  return {static_cast<float>(1 / (1 + std::exp(odds))), samples};
}

std::vector<std::byte> Mix::blend(const TensorView& tensor, int64_t sample) const {
  const int64_t count = element_count(tensor.shape()) / samples;
  std::vector<std::byte> mixed(count * size_of(tensor.dtype()));
  const auto as = [&]<typename T>(T, float rounding) {
    const T* own = static_cast<const T*>(tensor.data()) + sample * count;
    const T* other = static_cast<const T*>(tensor.data()) + partner(sample) * count;
    T* target = reinterpret_cast<T*>(mixed.data());
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) target[i] = static_cast<T>(share * own[i] + (1 - share) * other[i] + rounding);
  };
  tensor.dtype() == DType::u8 ? as(uint8_t{}, 0.5F) : as(float{}, 0);
  return mixed;
}

}  // namespace snug
