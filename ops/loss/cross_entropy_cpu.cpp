#include <cmath>

#include "snug/ops/cpu/segment.h"
#include "snug/ops/loss/cross_entropy.h"

namespace snug {
namespace {

using cpu::Segment;

// A row's softmax is exp(x - largest) / total.
struct RowSoftmax {
  float largest = -INFINITY;
  float total = 0;
};

RowSoftmax softmax_of(Segment& logits, int64_t first, int64_t classes) {
  RowSoftmax result;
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

float row_loss(Segment& logits, int64_t first, int32_t label, const Target& target) {
  const RowSoftmax softmax = softmax_of(logits, first, target.range.classes);
  // Without smoothing the other logits stay out of it, so they may be minus infinity.
  const bool smooth = target.spread > 0;
  double loss = target.total(label) * std::log(softmax.total);
  cpu::for_segments(smooth ? 0 : label, smooth ? target.range.classes : 1, [&](int64_t at, int64_t count) {
    const float* x = logits.load(first + at, count);
    for (int64_t i = 0; i < count; ++i) loss += target.at(at + i, label) * (softmax.largest - x[i]);
  });
  return static_cast<float>(loss);
}

}  // namespace

void WeighLabels::run_cpu(const Call& call) const {
  const auto* labels = call.inputs[0].as<int32_t>();
  cpu::map_elements(call.outputs[0], call.inputs[0],
                    [&, weigh = rule(call)](int64_t i, float) { return weigh.weight(labels[i]); });
}

void CrossEntropy::run_cpu(const Call& call) const {
  const Target aim = target(call);
  const int64_t classes = aim.range.classes;
  const int64_t pitch = call.inputs[0].channels();
  const float batch_weight = *call.inputs[2].as<float>();
  cpu::parallel_for(call.inputs[1].elements(), 1 + 4096 / classes, [&](int64_t first, int64_t rows) {
    Segment logits(call.inputs[0]);
    Segment result(call.outputs[0]);
    for (int64_t row = first; row < first + rows; ++row) {
      const int32_t label = call.inputs[1].as<int32_t>()[row];
      const bool counts = is_counted(label, aim.range) && batch_weight > 0;
      if (!backward_) {
        call.outputs[0].as<float>()[row] = counts ? row_loss(logits, row * pitch, label, aim) / batch_weight : 0;
        continue;
      }
      const RowSoftmax softmax = softmax_of(logits, row * pitch, classes);
      const float scale = call.inputs.back().as<float>()[row] / batch_weight;
      const float mass = counts ? aim.total(label) / softmax.total : 0;
      cpu::for_segments(0, pitch, [&](int64_t at, int64_t count) {
        const float* x = logits.load(row * pitch + at, count);
        float* dx = result.target(row * pitch + at);
        for (int64_t i = 0; i < count; ++i) {
          dx[i] = counts && at + i < classes ? scale * (mass * std::exp(x[i] - softmax.largest) - aim.at(at + i, label))
                                             : 0;
        }
        result.store(row * pitch + at, count);
      });
    }
  });
}

}  // namespace snug
