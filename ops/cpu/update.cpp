#include <atomic>

#include "snug/ops/cpu/segment.h"
#include "snug/ops/loss_scale.h"
#include "snug/ops/sgd.h"

namespace snug {

void FindOverflow::run_cpu(const Call& call) const {
  std::atomic<bool> found = false;
  for (const Tensor& tensor : call.inputs) {
    cpu::parallel_segments(tensor.elements(), [&](int64_t first, int64_t count) {
      const float* x = tensor.as<float>() + first;
      float zero = 0;  // stays 0 unless it meets an infinity or NaN
#pragma omp simd reduction(+ : zero)
      for (int64_t i = 0; i < count; ++i) zero += x[i] * 0;
      if (zero != 0) found = true;
    });
  }
  *call.outputs[0].as<int32_t>() = found ? 1 : 0;
}

void LearningRate::run_cpu(const Call& call) const {
  *call.outputs[0].as<float>() = at(sgd_, *call.inputs[0].as<int64_t>());
}

void SgdUpdate::run_cpu(const Call& call) const {
  const std::span scalars = std::span(call.inputs).last(3);
  if (*scalars[2].as<int32_t>() != 0) return;
  const float rate = *scalars[0].as<float>();
  const float unscale = 1 / *scalars[1].as<float>();
  const size_t parameters = parameter_count(call.inputs.size());
  for (size_t p = 0; p < parameters; ++p) {
    auto* weights = call.outputs[p].as<float>();
    float* velocities = has_velocity() ? call.outputs[parameters + p].as<float>() : nullptr;
    const float* gradients = call.inputs[call.outputs.size() + p].as<float>();
    cpu::parallel_segments(call.outputs[p].elements(), [&, rule = rule_](int64_t first, int64_t count) {
      std::array<float, cpu::Segment::kLength> none;
      if (!velocities) none.fill(0);
      float* velocity = velocities ? velocities + first : none.data();
#pragma omp simd
      for (int64_t i = 0; i < count; ++i)
        rule.apply(weights[first + i], velocity[i], gradients[first + i] * unscale, rate);
    });
  }
}

void FinishStep::run_cpu(const Call& call) const { Operands::of(call).finish(scaling_); }

}  // namespace snug
