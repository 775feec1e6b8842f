#include <cmath>

#include "snug/ops/elementwise/dropout.h"
#include "snug/ops/norm/channel_sweep.h"
#include "snug/ops/norm/layer_norm.h"
#include "snug/ops/reduce/reduce.h"

namespace snug {
namespace {

using cpu::Segment;

// Calls `work(row, runs)` on all cores, where `runs(visit)` calls `visit(first element, first channel, count)`.
template <typename Work>
void for_rows(const Tensor& x, const Work& work) {
  const int64_t width = x.channels();
  cpu::parallel_for(x.rows(), ceil_div(16 * Segment::kLength, width), [&](int64_t first, int64_t rows) {
    for (int64_t row = first; row < first + rows; ++row) {
      work(row, [&](const auto& visit) {
        cpu::for_segments(0, width,
                          [&](int64_t channel, int64_t count) { visit(row * width + channel, channel, count); });
      });
    }
  });
}

void sum_parameter_gradients(const Call& call) {
  using G = LayerNormGradient;
  const Tensor& input = call.inputs[G::kX];
  const cpu::PartialSums partial(call, input);
  cpu::for_patches(input, input.rows(), [&](const cpu::Patch& patch) {
    double* dgamma = partial.cleared(patch, 0);
    double* dbeta = partial.cleared(patch, 1);
    Segment in(input);
    Segment incoming(call.inputs[G::kDy]);
    for (int64_t row = patch.row; row < patch.end_row; ++row) {
      const GroupMoments moments = call.inputs[G::kMoments].as<GroupMoments>()[row];
      const float* x = in.load(row * input.channels() + patch.channel, patch.channels);
      const float* dy = incoming.load(row * input.channels() + patch.channel, patch.channels);
      for (int64_t i = 0; i < patch.channels; ++i) {
        dgamma[i] += dy[i] * (x[i] - moments.mean) * moments.inverse_deviation;
        dbeta[i] += dy[i];
      }
    }
  });
  for (int64_t i = 0; i < input.channels(); ++i) {
    call.outputs[G::kDgamma].as<float>()[i] = static_cast<float>(partial.total(i, 0));
    call.outputs[G::kDbeta].as<float>()[i] = static_cast<float>(partial.total(i, 1));
  }
}

}  // namespace

void LayerNorm::run_cpu(const Call& call) const {
  const float* gamma = call.inputs[1].as<float>();
  const float* beta = call.inputs[2].as<float>();
  const auto width = static_cast<double>(call.inputs[0].channels());
  for_rows(call.inputs[0], [&](int64_t row, const auto& runs) {
    Segment in(call.inputs[0]);
    const double pivot = *in.load(row * call.inputs[0].channels(), 1);
    double sum = 0;
    double squares = 0;
    runs([&](int64_t first, int64_t /*channel*/, int64_t count) {
      const float* x = in.load(first, count);
#pragma omp simd reduction(+ : sum, squares)
      for (int64_t i = 0; i < count; ++i) {
        sum += x[i] - pivot;
        squares += (x[i] - pivot) * (x[i] - pivot);
      }
    });
    const GroupMoments moments = GroupMoments::of(pivot, sum / width, squares / width, epsilon_);
    call.outputs[1].as<GroupMoments>()[row] = moments;

    Segment out(call.outputs[0]);
    runs([&](int64_t first, int64_t channel, int64_t count) {
      const float* x = in.load(first, count);
      float* y = out.target(first);
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) y[i] = moments.normalise(x[i]) * gamma[channel + i] + beta[channel + i];
      out.store(first, count);
    });
  });
}

void LayerNormGradient::run_cpu(const Call& call) const {
  sum_parameter_gradients(call);
  const float* gamma = call.inputs[kGamma].as<float>();
  const auto width = static_cast<float>(call.inputs[kX].channels());
  for_rows(call.inputs[kX], [&](int64_t row, const auto& runs) {
    const GroupMoments moments = call.inputs[kMoments].as<GroupMoments>()[row];
    Segment in(call.inputs[kX]);
    Segment incoming(call.inputs[kDy]);
    float products = 0;
    float gradients = 0;
    runs([&](int64_t first, int64_t channel, int64_t count) {
      const float* x = in.load(first, count);
      const float* dy = incoming.load(first, count);
#pragma omp simd reduction(+ : products, gradients)
      for (int64_t i = 0; i < count; ++i) {
        products += gamma[channel + i] * dy[i] * moments.normalise(x[i]);
        gradients += gamma[channel + i] * dy[i];
      }
    });
    const auto correction = GroupCorrection::of(moments, products / width, gradients / width);

    Segment other(call.inputs[form_.adds ? kAddend : kDy]);
    Segment out(call.outputs[kDx]);
    runs([&](int64_t first, int64_t channel, int64_t count) {
      const float* x = in.load(first, count);
      const float* dy = incoming.load(first, count);
      const float* addend = form_.adds ? other.load(first, count) : nullptr;
      float* dx = out.target(first);
#pragma omp simd
      for (int64_t i = 0; i < count; ++i)
        dx[i] = correction.apply(moments, x[i], dy[i] * gamma[channel + i]) + (addend ? addend[i] : 0);
      out.store(first, count);
    });
  });

  const Tensor& last = call.outputs[form_.dropout ? kDropped : kDx];
  if (form_.dropout)
    Dropout(*form_.dropout).run_cpu({.inputs = {call.outputs[kDx], call.inputs.back()}, .outputs = {last}});
  if (form_.sums)
    column_sums(last).run_cpu({.inputs = {last}, .outputs = {call.outputs.back()}, .workspace = call.workspace});
}

}  // namespace snug
