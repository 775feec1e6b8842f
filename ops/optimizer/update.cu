#include "snug/ops/cuda/block_reduce.cuh"
#include "snug/ops/optimizer/loss_scale.h"
#include "snug/ops/optimizer/many_tensors.cuh"
#include "snug/ops/optimizer/quad.cuh"
#include "snug/ops/optimizer/update.h"

namespace snug {
namespace {

using namespace cuda;
using Floats = Vector<float>;
constexpr int64_t kRun = MeasureGradients::kRun;

// Over a block of kThreads, in a fixed order. Thread 0 gets the sum.
__device__ double block_sum(double value) {
  __shared__ double by_warp[kWarps];
#pragma unroll
  for (int apart = kWarp / 2; apart > 0; apart /= 2) value += __shfl_xor_sync(~0U, value, apart);
  if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  if (threadIdx.x == 0) {
#pragma unroll
    for (int warp = 1; warp < kWarps; ++warp) value += by_warp[warp];
  }
  return value;
}

struct Gradient {
  const float* values;
  double* sums;  // one for each run
  int64_t length;
  int64_t elements;  // rounded up to whole runs, so that every thread of a block reaches its sum
};

// A block takes each run.
struct SumSquares {
  static constexpr int kWidth = kRun / kThreads;

  __device__ void operator()(const Gradient& gradient, int64_t first, int /*count*/) const {
    const int64_t run = first / kRun;
    double sum = 0;
#pragma unroll
    for (int part = 0; part < kWidth / kVector; ++part) {
      const int64_t at = run * kRun + (part * kThreads + threadIdx.x) * kVector;
      const auto count = static_cast<int>(std::min<int64_t>(gradient.length - at, +kVector));
      const Floats x = Floats::load_up_to(gradient.values + at, count);
      // Doubles are slow on most cards, so they square only what FP32 cannot.
      float squares = 0;
#pragma unroll
      for (int i = 0; i < kVector; ++i) squares += x[i] * x[i];
      if (isfinite(squares)) {
        sum += squares;
      } else {
#pragma unroll
        for (int i = 0; i < kVector; ++i) sum += static_cast<double>(x[i]) * x[i];
      }
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) gradient.sums[run] = sum;
  }
};

// For one block.
struct GiveVerdict {
  const double* sums;
  int64_t runs;
  MeasureGradients::Verdict verdict;

  __device__ void operator()(int64_t thread) const {
    double sum = 0;
#pragma unroll 4
    for (int64_t run = thread; run < runs; run += kThreads) sum += sums[run];
    sum = block_sum(sum);
    if (thread == 0) verdict.give(sum);
  }
};

template <typename Rule>
struct UpdateRun {
  static constexpr int kWidth = Quad::kWidth;
  Rule rule;
  UpdateScalars step;

  __device__ void operator()(const Update::Parameter& parameter, int64_t first, int count) const {
    if (*step.skip) return;
    const auto load = [&](const float* values) { return values ? Quad::load(values + first, count) : Quad(); };
    const Quad gradients = load(parameter.gradients);
    Quad weights = load(parameter.weights);
    Quad first_moment = load(parameter.first_moment);
    Quad second_moment = load(parameter.second_moment);
    const Rule now = rule.at(step, parameter.row);
    const float factor = *step.factor;
#pragma unroll
    for (int i = 0; i < kWidth; ++i)
      now.apply(weights.at[i], first_moment.at[i], second_moment.at[i], gradients.at[i] * factor);
    weights.store(parameter.weights + first, count);
    if (parameter.first_moment) first_moment.store(parameter.first_moment + first, count);
    if (parameter.second_moment) second_moment.store(parameter.second_moment + first, count);
    if (!parameter.copy) return;
    parameter.copy_dtype == DType::f16 ? weights.store_narrowed<__half>(parameter.copy + first, count)
                                       : weights.store_narrowed<__nv_bfloat16>(parameter.copy + first, count);
  }
};

struct AverageRun {
  static constexpr int kWidth = Quad::kWidth;
  Average::Rule rule;

  __device__ void operator()(const Average::Pair& pair, int64_t first, int count) const {
    if (*rule.skip) return;
    Quad average = Quad::load(pair.average + first, count);
    const Quad weights = Quad::load(pair.weights + first, count);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) average.at[i] = rule(average.at[i], weights.at[i]);
    average.store(pair.average + first, count);
  }
};

struct WorkOutRate {
  LearningRate::Rule rule;
  const int64_t* updates;
  float* share;
  float* number;

  __device__ void operator()(int64_t) const { rule.write(*updates, *share, *number); }
};

struct Finish {
  FinishStep::Operands operands;
  bool scaling;

  __device__ void operator()(int64_t) const { operands.finish(scaling); }
};

}  // namespace

void LearningRate::run_cuda(const Call& call, Context& context) const {
  const auto& out = call.outputs;
  for_each_index(context, 1, WorkOutRate{rule_, call.inputs[0].as<int64_t>(), out[0].as<float>(), out[1].as<float>()});
}

void MeasureGradients::run_cuda(const Call& call, Context& context) const {
  auto* sums = reinterpret_cast<double*>(call.workspace.data());
  int64_t runs = 0;
  std::vector<Gradient> entries;
  for (const Tensor& gradient : gradients(call)) {
    entries.push_back({gradient.as<float>(), sums + runs, gradient.elements(), round_up(gradient.elements(), kRun)});
    runs += entries.back().elements / kRun;
  }
  for_each_run(context, entries, SumSquares());
  for_each_index(context, kThreads, GiveVerdict{sums, runs, verdict(call)});
}

void Update::run_cuda(const Call& call, Context& context) const {
  const auto run = [&]<typename Rule>(const Rule& rule) {
    for_each_run(context, parameters(call), UpdateRun<Rule>{rule, UpdateScalars::of(call)});
  };
  std::visit(run, rule_);
}

void Average::run_cuda(const Call& call, Context& context) const {
  for_each_run(context, pairs(call), AverageRun{rule(call)});
}

void FinishStep::run_cuda(const Call& call, Context& context) const {
  for_each_index(context, 1, Finish{Operands::of(call), scaling_});
}

}  // namespace snug
