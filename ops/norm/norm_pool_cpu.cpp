#include <cmath>
#include <utility>

#include "snug/ops/norm/channel_sweep.h"
#include "snug/ops/norm/norm_pool.h"

namespace snug {

using namespace cpu;

void NormPool::run_cpu(const Call& call) const {
  const Tensor& result = call.outputs[kY];
  const int64_t channels = result.channels();
  for_patches(result, result.rows(), [&](const Patch& patch) {
    const AffineBand affine(call, patch, form_.epsilon);
    Segment in(call.inputs[kNormX]);
    Segment out(result);
    Segment winners(call.outputs[kWinners]);
    for (int64_t number = patch.row; number < patch.end_row; ++number) {
      const int64_t first = number * channels + patch.channel;
      float* best = winners.target(first);
      std::array<int32_t, kBand> best_tap;
      bool opening = true;
      window_.for_sources(Pixel::at(number, window_.y.output, window_.x.output), [&](int tap, int64_t source) {
        const float* x = in.load(source * channels + patch.channel, patch.channels);
        if (std::exchange(opening, false)) {
          std::copy_n(x, patch.channels, best);
          std::fill_n(best_tap.begin(), patch.channels, tap);
        }
#pragma omp simd
        for (int64_t i = 0; i < patch.channels; ++i) {
          const bool wins = (x[i] - best[i]) * affine.scale[i] > 0 || std::isnan(x[i]);
          best_tap[i] = wins ? tap : best_tap[i];
          best[i] = wins ? x[i] : best[i];
        }
      });
      float* y = out.target(first);
      for (int64_t i = 0; i < patch.channels; ++i) {
        y[i] = form_.relu(affine.apply(i, best[i]));
        call.outputs[kTaps].as<uint8_t>()[first + i] = form_.relu.passes(y[i]) ? best_tap[i] : kClosed;
      }
      winners.store(first, patch.channels);
      out.store(first, patch.channels);
    }
  });
}

void NormPoolGradient::run_cpu(const Call& call) const {
  const Tensor& input = call.inputs[kNormX];
  const int64_t channels = input.channels();
  for_patches(input, input.rows(), [&](const Patch& patch) {
    const GradientBand band(call, patch, form_);
    Segment in(input);
    Segment incoming(call.inputs[NormInputGradient::kDy]);
    Segment out(call.outputs[0]);
    for (int64_t number = patch.row; number < patch.end_row; ++number) {
      Band g;
      std::fill_n(g.begin(), patch.channels, 0.0F);
      window_.for_readers(Pixel::at(number, window_.y.input, window_.x.input), [&](int tap, int64_t reader) {
        const float* dy = incoming.load(reader * channels + patch.channel, patch.channels);
        const uint8_t* taps = call.inputs.back().as<uint8_t>() + reader * channels + patch.channel;
#pragma omp simd
        for (int64_t i = 0; i < patch.channels; ++i) g[i] += taps[i] == tap ? dy[i] : 0;
      });
      const int64_t first = number * channels + patch.channel;
      const float* x = in.load(first, patch.channels);
      float* dx = out.target(first);
#pragma omp simd
      for (int64_t i = 0; i < patch.channels; ++i) dx[i] = number < band.rows ? band.dx(i, x[i], g[i]) : 0;
      out.store(first, patch.channels);
    }
  });
}

}  // namespace snug
