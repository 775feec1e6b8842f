#pragma once

#include <algorithm>

#include "snug/ops/cpu/segment.h"
#include "snug/ops/norm/batch_norm.h"
#include "snug/runtime/arithmetic.h"

// For kernels over a [rows][channels] matrix that keep constants or sums for each channel.
namespace snug::cpu {

inline constexpr int64_t kBand = 512;
using Band = std::array<float, kBand>;

/// One task's share of a tensor: a slice of the rows and a band of the channels.
struct Patch {
  int64_t slice, row, end_row, channel, channels;
};

template <typename Work>
void for_patches(const TensorType& x, int64_t rows, const Work& work) {
  const int64_t slices = norm_slices(x, false);
  const int64_t bands = ceil_div(x.channels(), kBand);
  parallel_for(slices * bands, 1, [&](int64_t task, int64_t /*one*/) {
    const int64_t slice = task / bands;
    const int64_t channel = task % bands * kBand;
    work(Patch{slice, rows * slice / slices, rows * (slice + 1) / slices, channel,
               std::min(kBand, x.channels() - channel)});
  });
}

/// Two sums per channel and slice of `x`, in double, in the workspace.
class PartialSums {
 public:
  PartialSums(const Call& call, const TensorType& x)
      : sums_(reinterpret_cast<double*>(call.workspace.data())),
        channels_(x.channels()),
        slices_(norm_slices(x, false)) {}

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

inline int64_t real_rows(const Tensor& x, const Tensor& piece) {
  return piece.as<PieceInfo>()->samples * (x.rows() / x.shape[0]);
}

inline Affine affine_of(const Call& call, int64_t channel, float epsilon) {
  const auto at = [&](NormInput input) { return call.inputs[input].as<float>()[channel]; };
  return Affine::of(at(kNormVariance), at(kNormGamma), epsilon);
}

/// A batch norm's constants for a band, from a call that starts with NormInput.
struct AffineBand {
  Band scale;
  const float* mean;
  const float* beta;

  AffineBand(const Call& call, const Patch& patch, float epsilon)
      : mean(call.inputs[kNormMean].as<float>() + patch.channel),
        beta(call.inputs[kNormBeta].as<float>() + patch.channel) {
    for (int64_t i = 0; i < patch.channels; ++i) scale[i] = affine_of(call, patch.channel + i, epsilon).scale;
  }
  float apply(int64_t i, float x) const { return (x - mean[i]) * scale[i] + beta[i]; }
};

/// The same for its input's gradient, from a call that starts with NormInputGradient's inputs.
struct GradientBand : AffineBand {
  Band slope{};
  Band offset{};
  int64_t rows;  // real ones

  GradientBand(const Call& call, const Patch& patch, const NormForm& form)
      : AffineBand(call, patch, form.epsilon), rows(call.inputs[kNormX].rows()) {
    using Gradient = NormInputGradient;
    if (!form.batch_statistics) return;
    rows = real_rows(call.inputs[kNormX], call.inputs[Gradient::kPiece]);
    for (int64_t i = 0, c = patch.channel; i < patch.channels; ++i, ++c) {
      const auto correction =
          Gradient::Correction::of(affine_of(call, c, form.epsilon), call.inputs[Gradient::kDgamma].as<float>()[c],
                                   call.inputs[Gradient::kDbeta].as<float>()[c], rows);
      slope[i] = correction.slope;
      offset[i] = correction.offset;
    }
  }
  float dx(int64_t i, float x, float g) const { return g * scale[i] + ((x - mean[i]) * slope[i] + offset[i]); }
};

/// The bytes of a ReLU's mask from this row and channel on. The channel is a multiple of 8.
inline uint8_t* mask_at(const Tensor& mask, int64_t row, int64_t channel) {
  return mask.as<uint8_t>() + row * mask.shape[1] + channel / 8;
}

inline void write_mask(Activation relu, const float* y, int64_t count, uint8_t* mask) {
  std::fill_n(mask, ceil_div(count, 8), 0);
  for (int64_t i = 0; i < count; ++i) mask[i / 8] |= (relu.passes(y[i]) ? 1 : 0) << (i % 8);
}

/// g = mask * (dy + more), where `more` may be null.
inline void apply_mask(const float* dy, const float* more, const uint8_t* mask, int64_t count, float* g) {
  for (int64_t i = 0; i < count; ++i)
    g[i] = (dy[i] + (more ? more[i] : 0)) * static_cast<float>(mask[i / 8] >> (i % 8) & 1);
}

}  // namespace snug::cpu
