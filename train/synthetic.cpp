#include <algorithm>

#include "snug/runtime/fail.h"
#include "snug/runtime/random.h"
#include "snug/train/dataset.h"

namespace snug {
namespace {

// Uniform with deviation 1. The hash is 32 bits wide so that it vectorises, and keeps ahead of a fast GPU.
void fill_noise(std::span<float> values, uint64_t key, float shift) {
  const auto start = static_cast<uint32_t>(key);
#pragma omp simd
  for (size_t i = 0; i < values.size(); ++i) {
    uint32_t bits = (start + static_cast<uint32_t>(i)) * 0x9e3779b1U;
    bits = (bits ^ (bits >> 15)) * 0x85ebca6bU;
    values[i] = shift + static_cast<float>(static_cast<int32_t>(bits ^ (bits >> 13))) * (1.7320508F * 0x1p-31F);
  }
}

class Synthetic final : public Dataset {
 public:
  Synthetic(int64_t samples, uint64_t seed) : samples_(samples), key_(random_key(seed, "synthetic")) {}

  int64_t size() const override { return samples_; }
  void read(int64_t index, const Sample& sample) const override {
    const uint64_t key = random_bits(key_, index);
    uint64_t pattern = key_;
    for (const Field& field : sample.fields()) {
      if (field.dtype != DType::i64) continue;
      const auto label = static_cast<int64_t>(key % std::max<int64_t>(1, field.classes));
      std::ranges::fill(sample.integers(field.name), label);
      pattern = random_bits(pattern, label);
    }
    for (const Field& field : sample.fields()) {
      if (field.dtype != DType::f32) continue;
      const std::span<float> values = sample.floats(field.name);
      const size_t channels = field.sample_shape.empty() ? 1 : field.sample_shape[0];
      const size_t plane = values.size() / channels;
      for (size_t channel = 0; channel < channels; ++channel) {
        fill_noise(values.subspan(channel * plane, plane), random_bits(random_key(key, field.name), channel),
                   2 * random_uniform(pattern, channel) - 1);
      }
    }
  }

 private:
  int64_t samples_;
  uint64_t key_;
};

}  // namespace

Data synthetic(int64_t samples, uint64_t seed) {
  if (samples < 1) reject("synthetic data needs at least 1 sample, not {}", samples);
  return {std::make_shared<Synthetic>(samples, seed), nullptr};
}

}  // namespace snug
