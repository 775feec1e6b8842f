#pragma once

#include <cmath>
#include <memory>
#include <utility>

#include "snug/ops/elementwise/activation.h"
#include "snug/runtime/ir/op.h"
#include "snug/runtime/ir/state.h"

// Batch norm is statistics and apply, so that a repeat reuses the tiny statistics and moves the running ones once.
namespace snug {

/// One channel's normalisation, as y = (x - mean) * scale + beta. Folding the mean into beta would leave the rounding
/// of mean * scale in y, which is large where the variance is small.
struct Affine {
  float inverse_deviation = 0;
  float scale = 0;

  static constexpr Affine of(float variance, float gamma, float epsilon) {
    const float inverse_deviation = 1 / sqrtf(variance + epsilon);
    return {inverse_deviation, gamma * inverse_deviation};
  }
};

/// The most partial sums per channel that a kernel leaves in its workspace.
int64_t norm_slices(const TensorType& x, bool gpu);
Bytes partial_sums_bytes(const TensorType& x, const DeviceProfile& device);

/// Where a ReLU passes the gradient: a byte for each row and 8 channels.
TensorType mask_type(const TensorType& y);

/// (x, piece) -> (mean, biased variance), over the real samples.
class NormStatistics final : public Op {
 public:
  std::string_view name() const override { return "batch_norm_statistics"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.samples = Samples::summed, .any_float = true}; }
  /// NormApply's rule covers the path through the statistics.
  void gradient(Backprop& /*step*/) const override {}
  Bytes workspace(Types inputs, const DeviceProfile& device) const override;
  SNUG_KERNELS;
};

/// (the running mean, running variance and count of each norm, the mean and variance of each, piece) -> the states,
/// moved.
class NormTrack final : public Op {
 public:
  struct Rule {
    float momentum = 0;
    int64_t pixels = 1;  // per sample

    constexpr void move(float& running_mean, float& running_variance, float mean, float variance,
                        const PieceInfo& piece) const {
      const auto count = static_cast<float>(piece.samples * pixels);
      if (count < 2) return;  // one value has no variance
      running_mean += momentum * (mean - running_mean);
      running_variance += momentum * (variance * count / (count - 1) - running_variance);
    }
  };

  struct Operands {
    Rule rule;
    float* running_mean;
    float* running_variance;
    int64_t* count;
    const float* mean;
    const float* variance;
    int64_t elements;

    constexpr void move(int64_t channel, const PieceInfo& piece) const {
      rule.move(running_mean[channel], running_variance[channel], mean[channel], variance[channel], piece);
      if (channel == 0) ++*count;
    }
  };

  explicit NormTrack(std::vector<Rule> parts) : parts(std::move(parts)) {}

  std::string_view name() const override { return "batch_norm_track"; }
  std::vector<TensorType> infer(Types inputs) const override {
    return {inputs.begin(), inputs.begin() + 3 * std::ssize(parts)};
  }
  Traits traits() const override { return {.writes_state = true}; }
  SNUG_KERNELS;

  std::vector<Rule> parts;

 private:
  std::vector<Operands> operands(const Call& call) const;
};

/// What is fused into a batch norm.
struct NormForm {
  float epsilon = 0;
  bool batch_statistics = true;  // otherwise the mean and variance are constants
  bool residual = false;
  Activation relu;

  /// With a residual, x alone no longer tells where the ReLU passes the gradient. A mask does.
  constexpr bool masked() const { return residual && relu; }
};

/// The first inputs of NormApply and of both gradient ops.
enum NormInput { kNormX, kNormMean, kNormVariance, kNormGamma, kNormBeta, kNormInputs };

/// (NormInput..., [residual]) -> (y, [mask])
class NormApply final : public Op {
 public:
  explicit NormApply(NormForm form) : form(form) {}

  std::string_view name() const override;
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override;
  void gradient(Backprop& step) const override;
  std::optional<TileRecipe> tile(const Node& node, const AxisPart& part) const override;
  std::shared_ptr<const Loop> loop(Types inputs) const override;
  SNUG_KERNELS;

  const NormForm form;
};

/// (NormInput..., dy, [mask, [more dy]]) -> (dgamma, dbeta, [g]). With a mask it also writes g, the gradient behind the
/// ReLU, and can add up two incoming gradients on the way.
class NormGradientSums final : public Op {
 public:
  enum Input { kDy = kNormInputs, kMask, kMoreDy };

  explicit NormGradientSums(NormForm form, bool adds = false) : form(form), adds(adds) {}

  std::string_view name() const override { return "batch_norm_gradient_sums"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override;
  std::shared_ptr<const Loop> loop(Types inputs) const override;
  Bytes workspace(Types inputs, const DeviceProfile& device) const override;
  SNUG_KERNELS;

  const NormForm form;
  const bool adds;
};

/// (NormInput..., dy, [dgamma, dbeta, piece]) -> dx, which is zero in the padding. The last three come with batch
/// statistics. The form has no residual: past a mask, dy is g.
class NormInputGradient final : public Op {
 public:
  enum Input { kDy = kNormInputs, kDgamma, kDbeta, kPiece };

  /// dx = g * scale + (x - mean) * slope + offset
  struct Correction {
    float slope = 0;
    float offset = 0;

    static constexpr Correction of(const Affine& affine, float dgamma, float dbeta, int64_t rows) {
      const float share = -affine.scale / static_cast<float>(rows);
      return {share * dgamma * affine.inverse_deviation, share * dbeta};
    }
  };

  explicit NormInputGradient(NormForm form) : form_(form) {}

  std::string_view name() const override { return "batch_norm_input_gradient"; }
  std::vector<TensorType> infer(Types inputs) const override { return {inputs[kNormX]}; }
  Traits traits() const override { return {.overwrites = {{0, kNormX}, {0, kDy}}, .own_kernel = true}; }
  std::shared_ptr<const Loop> loop(Types inputs) const override;
  SNUG_KERNELS;

 private:
  NormForm form_;
};

}  // namespace snug
