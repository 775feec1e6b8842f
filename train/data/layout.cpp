#include "snug/train/data/layout.h"

#include <algorithm>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/cpu/convert.h"
#include "snug/runtime/cpu/parallel.h"

namespace snug {
namespace {

// Pixels that fit the cache, in the host's type.
template <typename T>
struct Run {
  int64_t host_first;
  Bytes stored_offset;
  int64_t pixels;
  int64_t channels;
  int64_t plane;
  T* interleaved;

  // Calls `move(index in the host's tensor, element of interleaved)`.
  template <typename Move>
  void pair_up(const Move move) const {
    if (channels == 3) {
      // Every image passes through here, and only a known stride vectorises.
#pragma omp simd
      for (int64_t i = 0; i < pixels; ++i) {
        move(host_first + i, interleaved[3 * i]);
        move(host_first + plane + i, interleaved[3 * i + 1]);
        move(host_first + 2 * plane + i, interleaved[3 * i + 2]);
      }
      return;
    }
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t i = 0; i < pixels; ++i) move(host_first + channel * plane + i, interleaved[i * channels + channel]);
    }
  }
};

template <typename Work>
void for_runs(const TensorType& type, int64_t count, const Work& work) {
  const int64_t channels = type.channels();
  const int64_t plane = type.shape[2] * type.shape[3];
  const int64_t length = std::min(plane, std::max<int64_t>(16, 4096 / channels));
  const int64_t runs = ceil_div(plane, length);
  const auto as = [&]<typename T>(T) {
    cpu::parallel_for(count * runs, 1 + kLargeSample / (channels * length), [&](int64_t first, int64_t share) {
      std::vector<T> interleaved(channels * length);
      for (int64_t run = first; run < first + share; ++run) {
        const int64_t start = run / runs * channels * plane;
        const int64_t pixel = run % runs * length;
        work(Run<T>{start + pixel, (start + pixel * channels) * size_of(type.dtype), std::min(length, plane - pixel),
                    channels, plane, interleaved.data()});
      }
    });
  };
  type.is_float() ? as(float{}) : type.dtype == DType::u8 ? as(uint8_t{}) : as(int64_t{});
}

}  // namespace

int64_t entry_elements(const TensorType& type) { return type.shape.empty() ? 1 : type.elements() / type.shape[0]; }

void to_storage(const void* host, const TensorType& type, int64_t count, std::byte* stored) {
  if (!type.permuted()) {
    return cpu::parallel_for(count * entry_elements(type), kLargeSample, [&](int64_t first, int64_t share) {
      cpu::convert(static_cast<const std::byte*>(host) + first * size_of(type.host_dtype()), type.host_dtype(),
                   stored + first * size_of(type.dtype), type.dtype, share);
    });
  }
  for_runs(type, count, [&]<typename T>(const Run<T> run) {
    run.pair_up([values = static_cast<const T*>(host)](int64_t index, T& element) { element = values[index]; });
    cpu::convert(run.interleaved, type.host_dtype(), stored + run.stored_offset, type.dtype, run.pixels * run.channels);
  });
}

void from_storage(const std::byte* stored, const TensorType& type, int64_t count, void* host) {
  if (!type.permuted()) return cpu::convert(stored, type.dtype, host, type.host_dtype(), count * entry_elements(type));
  for_runs(type, count, [&]<typename T>(const Run<T> run) {
    cpu::convert(stored + run.stored_offset, type.dtype, run.interleaved, type.host_dtype(), run.pixels * run.channels);
    run.pair_up([values = static_cast<T*>(host)](int64_t index, const T& element) { values[index] = element; });
  });
}

}  // namespace snug
