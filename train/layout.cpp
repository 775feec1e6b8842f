#include "snug/train/layout.h"

#include <algorithm>

#include "snug/runtime/cpu/convert.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

// Calls `work(first host element, first stored element, pixels, floats)` for runs of pixels that fit the cache.
template <typename Work>
void for_pixel_runs(const TensorType& type, int64_t count, const Work& work) {
  const int64_t channels = type.channels();
  const int64_t pixels = type.shape[2] * type.shape[3];
  const int64_t run = std::max<int64_t>(16, 4096 / channels);
  std::vector<float> interleaved(channels * std::min(run, pixels));
  for (int64_t entry = 0; entry < count; ++entry) {
    for (int64_t pixel = 0; pixel < pixels; pixel += run) {
      const int64_t start = entry * channels * pixels;
      work(start + pixel, start + pixel * channels, std::min(run, pixels - pixel), interleaved.data());
    }
  }
}

bool is_permuted(const TensorType& type, DType host_dtype) {
  if (!type.channels_last() || type.channels() == 1 || type.shape[2] * type.shape[3] == 1) return false;
  if (host_dtype != DType::f32) reject("a tensor of shape {} must hold floats", to_string(type.shape));
  return true;
}

}  // namespace

int64_t entry_elements(const TensorType& type) { return type.shape.empty() ? 1 : type.elements() / type.shape[0]; }

void to_storage(const void* host, DType host_dtype, const TensorType& type, int64_t count, std::byte* stored) {
  if (!is_permuted(type, host_dtype))
    return cpu::convert(host, host_dtype, stored, type.dtype, count * entry_elements(type));
  const int64_t channels = type.channels();
  const int64_t plane = type.shape[2] * type.shape[3];
  for_pixel_runs(type, count, [&](int64_t from, int64_t to, int64_t pixels, float* interleaved) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const float* source = static_cast<const float*>(host) + from + channel * plane;
      for (int64_t i = 0; i < pixels; ++i) interleaved[i * channels + channel] = source[i];
    }
    cpu::convert(interleaved, DType::f32, stored + to * size_of(type.dtype), type.dtype, pixels * channels);
  });
}

void from_storage(const std::byte* stored, const TensorType& type, int64_t count, void* host, DType host_dtype) {
  if (!is_permuted(type, host_dtype))
    return cpu::convert(stored, type.dtype, host, host_dtype, count * entry_elements(type));
  const int64_t channels = type.channels();
  const int64_t plane = type.shape[2] * type.shape[3];
  for_pixel_runs(type, count, [&](int64_t to, int64_t from, int64_t pixels, float* interleaved) {
    cpu::convert(stored + from * size_of(type.dtype), type.dtype, interleaved, DType::f32, pixels * channels);
    for (int64_t channel = 0; channel < channels; ++channel) {
      float* target = static_cast<float*>(host) + to + channel * plane;
      for (int64_t i = 0; i < pixels; ++i) target[i] = interleaved[i * channels + channel];
    }
  });
}

}  // namespace snug
