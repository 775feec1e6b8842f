#include "snug/ops/batch_norm.h"

#include <algorithm>

#include "snug/ops/cpu/segment.h"
#include "snug/ops/relu.h"
#include "snug/runtime/arithmetic.h"

namespace snug {
namespace {

using cpu::Segment;

constexpr int64_t kBand = 512;
using Band = std::array<float, kBand>;

// One task's share of a tensor: a slice of the rows and a band of the channels.
struct Patch {
  int64_t slice, row, end_row, channel, channels;
};

template <typename Work>
void for_patches(const TensorType& x, int64_t rows, const Work& work) {
  const int64_t slices = norm_slices(x, false);
  const int64_t bands = ceil_div(x.channels(), kBand);
  cpu::parallel_for(slices * bands, 1, [&](int64_t task, int64_t /*one*/) {
    const int64_t slice = task / bands;
    const int64_t channel = task % bands * kBand;
    work(Patch{slice, rows * slice / slices, rows * (slice + 1) / slices, channel,
               std::min(kBand, x.channels() - channel)});
  });
}

// Two sums per channel and slice, in double, in the workspace.
class PartialSums {
 public:
  explicit PartialSums(const Call& call)
      : sums_(reinterpret_cast<double*>(call.workspace.data())),
        channels_(call.inputs[0].channels()),
        slices_(norm_slices(call.inputs[0], false)) {}

  double* cleared(const Patch& patch, int which) const {
    double* sums = sums_ + (patch.slice * 2 + which) * channels_ + patch.channel;
    std::fill_n(sums, patch.channels, 0.0);
    return sums;
  }
  double total(int64_t channel, int which) const {
    double total = 0;
    for (int64_t slice = 0; slice < slices_; ++slice) total += sums_[(slice * 2 + which) * channels_ + channel];
    return total;
  }

 private:
  double* sums_;
  int64_t channels_;
  int64_t slices_;
};

Affine affine_of(const Call& call, int64_t channel, float epsilon) {
  const auto at = [&](NormInput input) { return call.inputs[input].as<float>()[channel]; };
  return Affine::of(at(kNormMean), at(kNormVariance), at(kNormGamma), at(kNormBeta), epsilon);
}

struct AffineBand {
  Band scale;
  Band shift;
  const float* mean;

  AffineBand(const Call& call, const Patch& patch, float epsilon)
      : mean(call.inputs[kNormMean].as<float>() + patch.channel) {
    for (int64_t i = 0; i < patch.channels; ++i) {
      const Affine affine = affine_of(call, patch.channel + i, epsilon);
      scale[i] = affine.scale;
      shift[i] = affine.shift;
    }
  }
  float apply(int64_t i, float x) const { return x * scale[i] + shift[i]; }
};

uint8_t* mask_row(const Tensor& mask, int64_t row, const Patch& patch) {
  return mask.as<uint8_t>() + row * mask.shape[1] + patch.channel / 8;
}

int64_t real_rows(const Tensor& x, const Tensor& piece) {
  return piece.as<PieceInfo>()->samples * (x.rows() / x.shape[0]);
}

}  // namespace

void NormStatistics::run_cpu(const Call& call) const {
  const Tensor& input = call.inputs[0];
  const int64_t channels = input.channels();
  const int64_t rows = real_rows(input, call.inputs[1]);
  const PartialSums partial(call);
  for_patches(input, rows, [&](const Patch& patch) {
    Segment in(input);
    double* sums = partial.cleared(patch, 0);
    double* squares = partial.cleared(patch, 1);
    for (int64_t row = patch.row; row < patch.end_row; ++row) {
      const float* x = in.load(row * channels + patch.channel, patch.channels);
#pragma omp simd
      for (int64_t i = 0; i < patch.channels; ++i) {
        sums[i] += x[i];
        squares[i] += static_cast<double>(x[i]) * x[i];
      }
    }
  });
  for (int64_t channel = 0; channel < channels; ++channel) {
    const double mean = partial.total(channel, 0) / static_cast<double>(rows);
    const double variance = partial.total(channel, 1) / static_cast<double>(rows) - mean * mean;
    call.outputs[0].as<float>()[channel] = static_cast<float>(mean);
    call.outputs[1].as<float>()[channel] = rectify(static_cast<float>(variance));
  }
}

void NormTrack::run_cpu(const Call& call) const {
  const auto& in = call.inputs;
  for (int64_t i = 0; i < in[0].elements(); ++i) {
    rule_.move(in[0].as<float>()[i], in[1].as<float>()[i], in[3].as<float>()[i], in[4].as<float>()[i],
               *in[5].as<PieceInfo>());
  }
  ++*in[2].as<int64_t>();
}

void NormApply::run_cpu(const Call& call) const {
  const Tensor& input = call.inputs[kNormX];
  const int64_t channels = input.channels();
  const bool adds = form.residual;
  const bool rectifies = form.relu;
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
        const float value = affine.apply(i, x[i]) + (adds ? r[i] : 0);
        y[i] = rectifies ? rectify(value) : value;
      }
      if (form.masked()) {
        uint8_t* mask = mask_row(call.outputs[1], row, patch);
        std::fill_n(mask, ceil_div(patch.channels, 8), 0);
        for (int64_t i = 0; i < patch.channels; ++i) mask[i / 8] |= (y[i] > 0 ? 1 : 0) << (i % 8);
      }
      out.store(first, patch.channels);
    }
  });
}

void NormGradientSums::run_cpu(const Call& call) const {
  const Tensor& input = call.inputs[kNormX];
  const int64_t channels = input.channels();
  const bool gates = form.relu && !form.masked();
  const PartialSums partial(call);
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
        const uint8_t* mask = mask_row(call.inputs[kMask], row, patch);
        const float* dy2 = adds ? more.load(first, patch.channels) : nullptr;
        float* g = out.target(first);
        for (int64_t i = 0; i < patch.channels; ++i) {
          g[i] = (dy[i] + (dy2 ? dy2[i] : 0)) * static_cast<float>(mask[i / 8] >> (i % 8) & 1);
        }
        out.store(first, patch.channels);
        dy = g;
      }
#pragma omp simd
      for (int64_t i = 0; i < patch.channels; ++i) {
        const float g = !gates || affine.apply(i, x[i]) > 0 ? dy[i] : 0;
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
  const int64_t rows = form_.batch_statistics ? real_rows(input, call.inputs[kPiece]) : input.rows();
  const bool gates = form_.relu;
  for_patches(input, input.rows(), [&](const Patch& patch) {
    const AffineBand affine(call, patch, form_.epsilon);
    Band slope{};
    Band offset{};
    for (int64_t i = 0; form_.batch_statistics && i < patch.channels; ++i) {
      const int64_t c = patch.channel + i;
      const Correction correction =
          Correction::of(affine_of(call, c, form_.epsilon), call.inputs[kDgamma].as<float>()[c],
                         call.inputs[kDbeta].as<float>()[c], rows);
      slope[i] = correction.slope;
      offset[i] = correction.offset;
    }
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
        const float g = !gates || affine.apply(i, x[i]) > 0 ? dy[i] : 0;
        dx[i] = g * affine.scale[i] + ((x[i] - affine.mean[i]) * slope[i] + offset[i]);
      }
      if (row >= rows) std::fill_n(dx, patch.channels, 0.0F);
      out.store(first, patch.channels);
    }
  });
}

}  // namespace snug
