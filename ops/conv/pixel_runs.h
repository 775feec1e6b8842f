#pragma once

#include "snug/ops/conv/window.h"
#include "snug/ops/cpu/segment.h"

namespace snug::cpu {

/// Calls `work(pixel, first channel, channel count, results)` to fill each run of `out`'s channels.
template <typename Work>
void for_pixel_runs(const Tensor& out, const Work& work) {
  const int64_t channels = out.channels();
  parallel_for(out.rows(), 1 + 4096 / channels, [&](int64_t first, int64_t count) {
    Segment result(out);
    for (int64_t number = first; number < first + count; ++number) {
      const Pixel pixel = Pixel::at(number, out.shape[2], out.shape[3]);
      for_segments(0, channels, [&](int64_t channel, int64_t length) {
        work(pixel, channel, length, result.target(number * channels + channel));
        result.store(number * channels + channel, length);
      });
    }
  });
}

}  // namespace snug::cpu
