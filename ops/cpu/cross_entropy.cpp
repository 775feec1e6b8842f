#include "snug/ops/cross_entropy.h"

#include <cmath>

#include "snug/ops/cpu/segment.h"

namespace snug {
namespace {

using cpu::Segment;

// A row's softmax is exp(x - largest) / total.
struct Softmax {
  float largest = -INFINITY;
  float total = 0;
};

Softmax softmax_of(Segment& logits, int64_t first, int64_t classes) {
  Softmax result;
  cpu::for_segments(first, classes, [&](int64_t at, int64_t count) {
    const float* x = logits.load(at, count);
    for (int64_t i = 0; i < count; ++i) result.largest = std::max(result.largest, x[i]);
  });
  double total = 0;
  cpu::for_segments(first, classes, [&](int64_t at, int64_t count) {
    const float* x = logits.load(at, count);
    for (int64_t i = 0; i < count; ++i) total += std::exp(x[i] - result.largest);
  });
  result.total = static_cast<float>(total);
  return result;
}

}  // namespace

void MarkCounted::run_cpu(const Call& call) const {
  cpu::map_elements(call.outputs[0], call.inputs[0], [&, labels = call.inputs[0].as<int32_t>()](int64_t i, float) {
    return is_counted(labels[i], range_) ? 1.0F : 0.0F;
  });
}

void CrossEntropy::run_cpu(const Call& call) const {
  const int64_t classes = range_.classes;
  const float counted = *call.inputs[2].as<float>();
  cpu::parallel_for(call.inputs[1].elements(), 1 + 4096 / classes, [&](int64_t first, int64_t rows) {
    Segment logits(call.inputs[0]);
    Segment result(call.outputs[0]);
    for (int64_t row = first; row < first + rows; ++row) {
      const int32_t label = call.inputs[1].as<int32_t>()[row];
      const bool counts = is_counted(label, range_);
      const Softmax softmax = softmax_of(logits, row * classes, classes);
      if (!backward_) {
        const float chosen = counts ? *logits.load(row * classes + label, 1) : 0;
        call.outputs[0].as<float>()[row] =
            counts ? (std::log(softmax.total) + (softmax.largest - chosen)) / counted : 0;
        continue;
      }
      const float weight = call.inputs[3].as<float>()[row] / counted;
      cpu::for_segments(0, classes, [&](int64_t at, int64_t count) {
        const float* x = logits.load(row * classes + at, count);
        float* dx = result.target(row * classes + at);
        for (int64_t i = 0; i < count; ++i) {
          dx[i] = counts ? weight * (std::exp(x[i] - softmax.largest) / softmax.total - (at + i == label ? 1 : 0)) : 0;
        }
        result.store(row * classes + at, count);
      });
    }
  });
}

}  // namespace snug
