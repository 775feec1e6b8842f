#include "snug/ops/cuda/many_tensors.cuh"
#include "snug/ops/loss_scale.h"
#include "snug/ops/sgd.h"

namespace snug {
namespace {

using namespace cuda;
using Floats = Vector<float>;

struct Values {
  const float* values;
  int64_t elements;
};

struct FindRun {
  static constexpr int kWidth = kVector;
  int32_t* found;

  __device__ void operator()(const Values& tensor, int64_t first, int count) const {
    const Floats x = Floats::load_up_to(tensor.values + first, count);
    bool finite = true;
#pragma unroll
    for (int i = 0; i < kVector; ++i) finite = finite && isfinite(x[i]);
    if (!finite) *found = 1;
  }
};

struct Parameter {
  float* weights;
  float* velocities;
  const float* gradients;
  int64_t elements;
};

struct SgdRun {
  static constexpr int kWidth = kVector;
  SgdUpdate::Rule rule;
  const float* rate;
  const float* scale;
  const int32_t* skip;

  __device__ void operator()(const Parameter& parameter, int64_t first, int count) const {
    if (*skip) return;
    const Floats gradients = Floats::load_up_to(parameter.gradients + first, count);
    Floats weights = Floats::load_up_to(parameter.weights + first, count);
    Floats velocities = parameter.velocities ? Floats::load_up_to(parameter.velocities + first, count) : Floats();
    const float unscale = 1 / *scale;
#pragma unroll
    for (int i = 0; i < kVector; ++i) rule.apply(weights.at[i], velocities.at[i], gradients[i] * unscale, *rate);
    weights.store_up_to(parameter.weights + first, count);
    if (parameter.velocities) velocities.store_up_to(parameter.velocities + first, count);
  }
};

struct WorkOutRate {
  float* rate;
  const int64_t* updates;
  Sgd sgd;

  __device__ void operator()(int64_t) const { *rate = LearningRate::at(sgd, *updates); }
};

struct Finish {
  FinishStep::Operands operands;
  bool scaling;

  __device__ void operator()(int64_t) const { operands.finish(scaling); }
};

}  // namespace

void FindOverflow::run_cuda(const Call& call, Context& context) const {
  std::vector<Values> tensors;
  for (const Tensor& tensor : call.inputs) tensors.push_back({tensor.as<float>(), tensor.elements()});
  check(cudaMemsetAsync(call.outputs[0].data, 0, sizeof(int32_t), context.stream()), "clear a flag");
  for_each_run(context, tensors, FindRun{call.outputs[0].as<int32_t>()});
}

void LearningRate::run_cuda(const Call& call, Context& context) const {
  for_each_index(context, 1, WorkOutRate{call.outputs[0].as<float>(), call.inputs[0].as<int64_t>(), sgd_});
}

void SgdUpdate::run_cuda(const Call& call, Context& context) const {
  const size_t count = parameter_count(call.inputs.size());
  std::vector<Parameter> parameters;
  for (size_t p = 0; p < count; ++p) {
    parameters.push_back({call.outputs[p].as<float>(), has_velocity() ? call.outputs[count + p].as<float>() : nullptr,
                          call.inputs[call.outputs.size() + p].as<float>(), call.outputs[p].elements()});
  }
  const std::span scalars = std::span(call.inputs).last(3);
  for_each_run(context, parameters,
               SgdRun{rule_, scalars[0].as<float>(), scalars[1].as<float>(), scalars[2].as<int32_t>()});
}

void FinishStep::run_cuda(const Call& call, Context& context) const {
  for_each_index(context, 1, Finish{Operands::of(call), scaling_});
}

}  // namespace snug
