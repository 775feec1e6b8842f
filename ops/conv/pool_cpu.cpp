#include <algorithm>
#include <cstring>

#include "snug/ops/conv/pixel_runs.h"
#include "snug/ops/conv/pool.h"

namespace snug {

using cpu::for_pixel_runs;
using cpu::Segment;

void Pool::run_cpu(const Call& call) const {
  const int64_t channels = call.inputs[0].channels();
  const bool max = kind == Kind::max;
  const float weight = 1 / static_cast<float>(window.taps());
  for_pixel_runs(call.outputs[0], [&](const Pixel& pixel, int64_t channel, int64_t length, float* y) {
    Segment in(call.inputs[0]);
    const int64_t first = window.output_pixel(pixel.sample, pixel.row, pixel.column) * channels + channel;
    uint8_t* winners = max ? call.outputs[1].as<uint8_t>() + first : nullptr;
    std::fill_n(y, length, 0.0F);
    bool opening = true;
    window.for_sources(pixel, [&](int tap, int64_t source) {
      const float* x = in.load(source * channels + channel, length);
      if (max) {
#pragma omp simd
        for (int64_t i = 0; i < length; ++i) {
          const bool wins = opening || beats(x[i], y[i]);
          winners[i] = wins ? tap : winners[i];
          y[i] = wins ? x[i] : y[i];
        }
      } else {
        for (int64_t i = 0; i < length; ++i) y[i] += x[i] * weight;
      }
      opening = false;
    });
  });
}

void PoolGradient::run_cpu(const Call& call) const {
  const int64_t channels = call.inputs[0].channels();
  const float weight = 1 / static_cast<float>(window.taps());
  for_pixel_runs(call.outputs[0], [&](const Pixel& pixel, int64_t channel, int64_t length, float* dx) {
    Segment in(call.inputs[0]);
    if (adds) {
      Segment other(call.inputs[1]);
      const int64_t first = window.input_pixel(pixel.sample, pixel.row, pixel.column) * channels + channel;
      std::memmove(dx, other.load(first, length), length * sizeof(float));
    } else {
      std::fill_n(dx, length, 0.0F);
    }
    window.for_readers(pixel, [&](int tap, int64_t reader) {
      const int64_t first = reader * channels + channel;
      const float* dy = in.load(first, length);
      if (kind == Pool::Kind::max) {
        const uint8_t* winners = call.inputs.back().as<uint8_t>() + first;
#pragma omp simd
        for (int64_t i = 0; i < length; ++i) dx[i] += winners[i] == tap ? dy[i] : 0;
      } else {
        for (int64_t i = 0; i < length; ++i) dx[i] += dy[i] * weight;
      }
    });
  });
}

}  // namespace snug
