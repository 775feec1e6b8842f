#include <numeric>

#include "snug/ops/cpu/segment.h"
#include "snug/ops/reduce/reduce.h"
#include "snug/runtime/arithmetic.h"

namespace snug {

using cpu::Segment;

void Reduce::run_cpu(const Call& call) const {
  constexpr int64_t kColumns = 64;
  const PieceInfo piece = *call.inputs[1].as<PieceInfo>();
  const int64_t extent = axis_.real_extent(piece);
  const int64_t bands = ceil_div(axis_.inner, kColumns);
  cpu::parallel_for(axis_.outer * bands, 1 + 256 / axis_.extent, [&](int64_t first, int64_t count) {
    Segment in(call.inputs[0]);
    Segment out(call.outputs[0]);
    for (int64_t band = first; band < first + count; ++band) {
      const int64_t outer = band / bands;
      const int64_t column = band % bands * kColumns;
      const int64_t columns = std::min(kColumns, axis_.inner - column);
      std::array<double, kColumns> sums{};
      if (axis_.inner == 1) {
        cpu::for_segments(outer * axis_.extent, extent, [&](int64_t at, int64_t length) {
          const float* x = in.load(at, length);
          sums[0] = std::accumulate(x, x + length, sums[0]);
        });
      } else {
        for (int64_t row = 0; row < extent; ++row) {
          const float* x = in.load((outer * axis_.extent + row) * axis_.inner + column, columns);
          for (int64_t i = 0; i < columns; ++i) sums[i] += x[i];
        }
      }
      float* y = out.target(outer * axis_.inner + column);
      for (int64_t i = 0; i < columns; ++i) y[i] = static_cast<float>(sums[i] * axis_.scale(piece));
      out.store(outer * axis_.inner + column, columns);
    }
  });
}

void Repeat::run_cpu(const Call& call) const {
  const Axis axis = written();
  const PieceInfo piece = *call.inputs[1].as<PieceInfo>();
  const float scale = axis.scale(piece);
  cpu::parallel_for(axis.outer * axis.extent, 1 + (1 << 14) / axis.inner, [&](int64_t first, int64_t count) {
    Segment in(call.inputs[0]);
    Segment out(call.outputs[0]);
    for (int64_t row = first; row < first + count; ++row) {
      const bool real = row % axis.extent < axis.real_extent(piece);
      cpu::for_segments(0, axis.inner, [&](int64_t column, int64_t columns) {
        const float* x = in.load(row / axis.extent * axis.inner + column, columns);
        float* y = out.target(row * axis.inner + column);
        for (int64_t i = 0; i < columns; ++i) y[i] = real ? x[i] * scale : 0;
        out.store(row * axis.inner + column, columns);
      });
    }
  });
}

}  // namespace snug
