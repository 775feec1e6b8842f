#include "snug/ops/norm/batch_norm.h"
#include "snug/ops/norm/channel_sweep.h"

namespace snug {

using namespace cpu;

// Sums are taken around the first row, so that a large mean cannot swamp the variance.
void NormStatistics::run_cpu(const Call& call) const {
  const Tensor& input = call.inputs[0];
  const int64_t channels = input.channels();
  const int64_t rows = real_rows(input, call.inputs[1]);
  const PartialSums partial(call, input);
  for_patches(input, rows, [&](const Patch& patch) {
    Segment in(input);
    Segment first_row(input);
    const float* pivot = first_row.load(patch.channel, patch.channels);
    double* sums = partial.cleared(patch, 0);
    double* squares = partial.cleared(patch, 1);
    for (int64_t row = patch.row; row < patch.end_row; ++row) {
      const float* x = in.load(row * channels + patch.channel, patch.channels);
#pragma omp simd
      for (int64_t i = 0; i < patch.channels; ++i) {
        const double offset = static_cast<double>(x[i]) - pivot[i];
        sums[i] += offset;
        squares[i] += offset * offset;
      }
    }
  });
  Segment first_row(input);
  for (int64_t channel = 0; channel < channels; ++channel) {
    const double offset = partial.total(channel, 0) / static_cast<double>(rows);
    const double variance = partial.total(channel, 1) / static_cast<double>(rows) - offset * offset;
    call.outputs[0].as<float>()[channel] = static_cast<float>(*first_row.load(channel, 1) + offset);
    call.outputs[1].as<float>()[channel] = rectify(static_cast<float>(variance));
  }
}

void NormTrack::run_cpu(const Call& call) const {
  for (const Operands& norm : operands(call)) {
    for (int64_t channel = 0; channel < norm.elements; ++channel)
      norm.move(channel, *call.inputs.back().as<PieceInfo>());
  }
}

void NormApply::run_cpu(const Call& call) const {
  const Tensor& input = call.inputs[kNormX];
  const int64_t channels = input.channels();
  const bool adds = form.residual;
  const Activation relu = form.relu;
  for_patches(input, input.rows(), [&](const Patch& patch) {
    const AffineBand affine(call, patch, form.epsilon);
    Segment in(input);
    Segment residual(call.inputs.back());
    Segment out(call.outputs[0]);
    for (int64_t row = patch.row; row < patch.end_row; ++row) {
      const int64_t first = row * channels + patch.channel;
      const float* x = in.load(first, patch.channels);
      const float* r = adds ? residual.load(first, patch.channels) : x;
      float* y = out.target(first);
#pragma omp simd
      for (int64_t i = 0; i < patch.channels; ++i) {
        y[i] = relu(affine.apply(i, x[i]) + (adds ? r[i] : 0));
      }
      if (form.masked()) write_mask(relu, y, patch.channels, mask_at(call.outputs[1], row, patch.channel));
      out.store(first, patch.channels);
    }
  });
}

void NormGradientSums::run_cpu(const Call& call) const {
  const Tensor& input = call.inputs[kNormX];
  const int64_t channels = input.channels();
  const Activation relu = form.masked() ? Activation() : form.relu;
  const PartialSums partial(call, input);
  for_patches(input, input.rows(), [&](const Patch& patch) {
    const AffineBand affine(call, patch, form.epsilon);
    Segment in(input);
    Segment incoming(call.inputs[kDy]);
    Segment more(call.inputs.back());
    Segment out(call.outputs.back());
    double* products = partial.cleared(patch, 0);
    double* sums = partial.cleared(patch, 1);
    for (int64_t row = patch.row; row < patch.end_row; ++row) {
      const int64_t first = row * channels + patch.channel;
      const float* x = in.load(first, patch.channels);
      const float* dy = incoming.load(first, patch.channels);
      if (form.masked()) {
        float* g = out.target(first);
        apply_mask(dy, adds ? more.load(first, patch.channels) : nullptr,
                   mask_at(call.inputs[kMask], row, patch.channel), patch.channels, g);
        out.store(first, patch.channels);
        dy = g;
      }
#pragma omp simd
      for (int64_t i = 0; i < patch.channels; ++i) {
        const float g = relu.passes(affine.apply(i, x[i])) ? dy[i] : 0;
        products[i] += g * (x[i] - affine.mean[i]);
        sums[i] += g;
      }
    }
  });
  for (int64_t channel = 0; channel < channels; ++channel) {
    const float inverse_deviation = affine_of(call, channel, form.epsilon).inverse_deviation;
    call.outputs[0].as<float>()[channel] = static_cast<float>(partial.total(channel, 0) * inverse_deviation);
    call.outputs[1].as<float>()[channel] = static_cast<float>(partial.total(channel, 1));
  }
}

void NormInputGradient::run_cpu(const Call& call) const {
  const Tensor& input = call.inputs[kNormX];
  const int64_t channels = input.channels();
  const Activation relu = form_.relu;
  for_patches(input, input.rows(), [&](const Patch& patch) {
    const GradientBand band(call, patch, form_);
    Segment in(input);
    Segment incoming(call.inputs[kDy]);
    Segment out(call.outputs[0]);
    for (int64_t row = patch.row; row < patch.end_row; ++row) {
      const int64_t first = row * channels + patch.channel;
      const float* x = in.load(first, patch.channels);
      const float* dy = incoming.load(first, patch.channels);
      float* dx = out.target(first);
#pragma omp simd
      for (int64_t i = 0; i < patch.channels; ++i) {
        dx[i] = band.dx(i, x[i], relu.passes(band.apply(i, x[i])) ? dy[i] : 0);
      }
      if (row >= band.rows) std::fill_n(dx, patch.channels, 0.0F);
      out.store(first, patch.channels);
    }
  });
}

}  // namespace snug
