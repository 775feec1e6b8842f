#include <algorithm>

#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/random.h"
#include "snug/train/data/boxes/locations.h"
#include "snug/train/data/layout.h"
#include "snug/train/data/token_fields.h"

namespace snug {
namespace {

// Fills each channel with uniform noise of deviation 1 around a level from `pattern`. Bytes are 128 + 40 times that.
// The hash is 32 bits wide so that it vectorises, and keeps ahead of a fast GPU.
template <typename T>
void fill_noise(std::span<T> values, const Field& field, uint64_t key, uint64_t pattern) {
  const size_t channels = field.sample_shape.empty() ? 1 : field.sample_shape[0];
  const size_t plane = values.size() / channels;
  for (size_t channel = 0; channel < channels; ++channel) {
    const auto start = static_cast<uint32_t>(random_bits(random_key(key, field.name), channel));
    const float level = 2 * random_uniform(pattern, channel) - 1;
    T* target = &values[channel * plane];
    cpu::parallel_for(static_cast<int64_t>(plane), kLargeSample, [=](int64_t first, int64_t count) {
#pragma omp simd
      for (int64_t i = first; i < first + count; ++i) {
        uint32_t bits = (start + static_cast<uint32_t>(i)) * 0x9e3779b1U;
        bits = (bits ^ (bits >> 15)) * 0x85ebca6bU;
        const float value =
            level + static_cast<float>(static_cast<int32_t>(bits ^ (bits >> 13))) * (1.7320508F * 0x1p-31F);
        target[i] = static_cast<T>(std::is_same_v<T, float> ? value : 128 + 40 * value);
      }
    });
  }
}

void fill_tokens(std::span<int64_t> ids, const Field& field, uint64_t key, uint64_t pattern) {
  for (size_t i = 0; i < ids.size(); ++i) {
    const uint64_t bits = i == 0 ? pattern : random_bits(key, i);
    ids[i] = static_cast<int64_t>(bits % std::max<int64_t>(1, field.classes));
  }
}

// As many as a picture of COCO has on average.
void fill_boxes(const Sample& sample, uint64_t key) {
  const Size2 size = detector_input(sample.fields());
  std::vector<Box> boxes(7);
  uint64_t draws = 0;
  const auto stretch = [&](float& low, float& high, int64_t extent) {
    low = 0.5F * random_uniform(key, draws++) * static_cast<float>(extent);
    high = low + (0.05F + 0.45F * random_uniform(key, draws++)) * static_cast<float>(extent);
  };
  for (Box& box : boxes) {
    stretch(box.x1, box.x2, size.width);
    stretch(box.y1, box.y2, size.height);
    box.label = static_cast<int64_t>(random_bits(key, draws++) % std::max<int64_t>(1, sample.field("labels").classes));
  }
  assign_boxes(boxes, sample);
}

class Synthetic final : public Dataset {
 public:
  Synthetic(int64_t samples, uint64_t seed) : samples_(samples), key_(random_key(seed, "synthetic")) {}

  int64_t size() const override { return samples_; }
  void read(int64_t index, const Sample& sample) const override {
    const uint64_t key = random_bits(key_, index);
    uint64_t pattern = key_;
    for (const Field& field : sample.fields()) {
      if (field.dtype != DType::i64 || field.name == "inputs" || fill_plain_text(sample, field)) continue;
      const auto label = static_cast<int64_t>(key % std::max<int64_t>(1, field.classes));
      std::ranges::fill(sample.integers(field.name), label);
      pattern = random_bits(pattern, label);
    }
    for (const Field& field : sample.fields()) {
      if (field.dtype == DType::i64 && field.name == "inputs")
        fill_tokens(sample.integers(field.name), field, key, pattern);
      if (field.dtype == DType::f32) fill_noise(sample.floats(field.name), field, key, pattern);
      if (field.dtype == DType::u8) fill_noise(sample.bytes(field.name), field, key, pattern);
    }
    if (takes_boxes(sample.fields())) fill_boxes(sample, key);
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
