#include <numeric>

#include "snug/ops/cpu/segment.h"
#include "snug/ops/optimizer/loss_scale.h"
#include "snug/ops/optimizer/update.h"
#include "snug/runtime/arithmetic.h"
#include "snug/runtime/cpu/convert.h"

namespace snug {
namespace {

template <typename Rule>
void update(const Update::Parameter& parameter, const Rule rule, float factor) {
  cpu::parallel_segments(parameter.elements, [&, rule, factor](int64_t first, int64_t count) {
    std::array<float, cpu::Segment::kLength> none;
    if (!parameter.first_moment) none.fill(0);
    float* weights = parameter.weights + first;
    float* first_moment = parameter.first_moment ? parameter.first_moment + first : none.data();
    float* second_moment = parameter.second_moment ? parameter.second_moment + first : none.data();
    const float* gradients = parameter.gradients + first;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i)
      rule.apply(weights[i], first_moment[i], second_moment[i], gradients[i] * factor);
    if (parameter.copy) cpu::convert(weights, DType::f32, parameter.copy + first, parameter.copy_dtype, count);
  });
}

}  // namespace

void LearningRate::run_cpu(const Call& call) const {
  rule_.write(*call.inputs[0].as<int64_t>(), *call.outputs[0].as<float>(), *call.outputs[1].as<float>());
}

void MeasureGradients::run_cpu(const Call& call) const {
  auto* const sums = reinterpret_cast<double*>(call.workspace.data());
  double* next = sums;
  for (const Tensor& gradient : gradients(call)) {
    cpu::parallel_for(gradient.elements(), kRun, [&](int64_t first, int64_t count) {
      const float* x = gradient.as<float>() + first;
      double sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t i = 0; i < count; ++i) sum += static_cast<double>(x[i]) * x[i];
      next[first / kRun] = sum;
    });
    next += ceil_div(gradient.elements(), kRun);
  }
  verdict(call).give(std::accumulate(sums, next, 0.0));
}

void Update::run_cpu(const Call& call) const {
  const UpdateScalars step = UpdateScalars::of(call);
  if (*step.skip != 0) return;
  for (const Parameter& parameter : parameters(call)) {
    std::visit([&](const auto& rule) { update(parameter, rule.at(step, parameter.row), *step.factor); }, rule_);
  }
}

void Average::run_cpu(const Call& call) const {
  const Rule mix = rule(call);
  if (*mix.skip != 0) return;
  for (const Pair& pair : pairs(call)) {
    cpu::parallel_segments(pair.elements, [&](int64_t first, int64_t count) {
      for (int64_t i = first; i < first + count; ++i) pair.average[i] = mix(pair.average[i], pair.weights[i]);
    });
  }
}

void FinishStep::run_cpu(const Call& call) const { Operands::of(call).finish(scaling_); }

}  // namespace snug
