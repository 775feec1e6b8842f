#include "snug/ops/conv/pixel_runs.h"
#include "snug/ops/conv/resample.h"

namespace snug {
namespace {

using cpu::Segment;

void add_weighted(float* sums, const float* values, float weight, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) sums[i] += weight * values[i];
}

}  // namespace

void Resample::run_cpu(const Call& call) const {
  const int64_t channels = call.inputs[0].channels();
  cpu::for_pixel_runs(call.outputs[0], [&](const Pixel& pixel, int64_t channel, int64_t length, float* y) {
    const auto load = [&](Segment& image, int height, int width, int row, int column) {
      return image.load(((pixel.sample * height + row) * width + column) * channels + channel, length);
    };
    const AxisMap::Blend rows = map.y.sources(pixel.row);
    const AxisMap::Blend columns = map.x.sources(pixel.column);
    const bool outside = rows.low < 0 || columns.low < 0;
    const float start = outside ? map.border : 0;
    if (adds) {
      Segment other(call.inputs[1]);
      const float* addend = load(other, map.y.output, map.x.output, pixel.row, pixel.column);
      for (int64_t i = 0; i < length; ++i) y[i] = addend[i] + start;
    } else {
      std::fill_n(y, length, start);
    }
    Segment x(call.inputs[0]);
    for (int row = rows.low; !outside && row <= rows.high; ++row) {
      for (int column = columns.low; column <= columns.high; ++column) {
        add_weighted(y, load(x, map.y.input, map.x.input, row, column), rows.weight(row) * columns.weight(column),
                     length);
      }
    }
  });
}

void ResampleGradient::run_cpu(const Call& call) const {
  const int64_t length = pitch(call.outputs[0]);
  cpu::parallel_for(call.outputs[0].elements() / length, 1 + 4096 / length, [&](int64_t first_line, int64_t lines) {
    Segment in(call.inputs[0]);
    Segment out(call.outputs[0]);
    for (int64_t line = first_line; line < first_line + lines; ++line) {
      const auto position = static_cast<int>(line % map_.input);
      const AxisMap::Span readers = map_.readers({position, position});
      cpu::for_segments(0, length, [&](int64_t first, int64_t count) {
        float* dx = out.target(line * length + first);
        std::fill_n(dx, count, 0.0F);
        for (int at = readers.first; at <= readers.last; ++at) {
          const float* dy = in.load((line / map_.input * map_.output + at) * length + first, count);
          add_weighted(dx, dy, map_.sources(at).weight(position), count);
        }
        out.store(line * length + first, count);
      });
    }
  });
}

}  // namespace snug
