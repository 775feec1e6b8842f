#include "snug/ops/cpu/segment.h"
#include "snug/ops/elementwise/binary.h"
#include "snug/ops/elementwise/cast.h"
#include "snug/ops/elementwise/dropout.h"
#include "snug/ops/elementwise/gelu.h"
#include "snug/ops/elementwise/normalize.h"
#include "snug/ops/elementwise/relu.h"
#include "snug/ops/reduce/batch_sums.h"

namespace snug {

using cpu::map_elements;
using cpu::Segment;

void Cast::run_cpu(const Call& call) const {
  map_elements(call.outputs[0], call.inputs[0], [](int64_t, float x) { return x; });
}

void Normalize::run_cpu(const Call& call) const {
  map_elements(call.outputs[0], call.inputs[0],
               [&](int64_t i, float byte) { return rule_.apply(static_cast<int>(i % 3), byte); });
}

void Relu::run_cpu(const Call& call) const {
  map_elements(call.outputs[0], call.inputs[0], [relu = activation](int64_t, float x) { return relu(x); });
}

void ReluGradient::run_cpu(const Call& call) const {
  map_elements(call.outputs[0], call.inputs[0], call.inputs[1],
               [relu = activation_](int64_t, float dy, float y) { return relu.passes(y) ? dy : 0; });
}

void Dropout::run_cpu(const Call& call) const {
  const PieceInfo piece = *call.inputs.back().as<PieceInfo>();
  map_elements(call.outputs[0], call.inputs[0], call.inputs[adds ? 1 : 0],
               [&](int64_t i, float x, float addend) { return x * mask.factor(piece, i) + (adds ? addend : 0); });
}

void Gelu::run_cpu(const Call& call) const {
  map_elements(call.outputs[0], call.inputs[0], [](int64_t, float x) { return of(x); });
}

void GeluGradient::run_cpu(const Call& call) const {
  map_elements(call.outputs[0], call.inputs[0], call.inputs[1], [](int64_t, float dy, float x) { return of(dy, x); });
}

void Rescale::run_cpu(const Call& call) const {
  const float scale = factor(to_part_, *call.inputs[1].as<PieceInfo>());
  map_elements(call.outputs[0], call.inputs[0], [scale](int64_t, float x) { return x * scale; });
}

void Binary::run_cpu(const Call& call) const {
  const int64_t period = call.inputs[1].elements();
  const bool adds = kind == Kind::add;
  cpu::parallel_segments(call.outputs[0].elements(), [&](int64_t first, int64_t count) {
    Segment left(call.inputs[0]);
    Segment right(call.inputs[1]);
    Segment result(call.outputs[0]);
    const float* a = left.load(first, count);
    float* out = result.target(first);
    for (int64_t done = 0; done < count;) {
      const int64_t phase = (first + done) % period;
      const int64_t run = std::min(count - done, period - phase);
      const float* b = right.load(phase, run);
#pragma omp simd
      for (int64_t i = 0; i < run; ++i) out[done + i] = adds ? a[done + i] + b[i] : a[done + i] * b[i];
      done += run;
    }
    result.store(first, count);
  });
}

}  // namespace snug
