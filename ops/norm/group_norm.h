#pragma once

#include <algorithm>
#include <cmath>

#include "snug/runtime/ir/op.h"

namespace snug {

/// One group of one sample.
struct GroupMoments {
  float mean = 0;
  float inverse_deviation = 0;

  /// From the means of x - pivot and of its square. The pivot is one of the elements, so that a large mean cannot swamp
  /// the variance.
  static GroupMoments of(double pivot, double offset, double mean_square, float epsilon) {
    const double variance = std::max(mean_square - offset * offset, 0.0);
    return {static_cast<float>(pivot + offset), static_cast<float>(1 / std::sqrt(variance + epsilon))};
  }
  constexpr float normalise(float x) const { return (x - mean) * inverse_deviation; }
};

/// What the path through a group's statistics adds to dx: (x - mean) * slope + offset.
struct GroupCorrection {
  float slope = 0;
  float offset = 0;

  /// From the group's means of gamma * dy * normalised x, and of gamma * dy.
  static constexpr GroupCorrection of(const GroupMoments& moments, float products, float gradients) {
    const float inverse = moments.inverse_deviation;
    return {-inverse * inverse * products, -inverse * gradients};
  }
  /// dx, given gamma * dy.
  constexpr float apply(const GroupMoments& moments, float x, float scaled_dy) const {
    return scaled_dy * moments.inverse_deviation + ((x - moments.mean) * slope + offset);
  }
};

/// How many partial sums a GPU kernel keeps for each sample and channel.
int64_t group_norm_slices(const TensorType& x);

/// (x, gamma, beta) -> (y, GroupMoments by sample and group)
class GroupNorm final : public Op {
 public:
  GroupNorm(int64_t groups, float epsilon) : groups_(groups), epsilon_(epsilon) {}

  int64_t groups() const { return groups_; }
  float epsilon() const { return epsilon_; }

  std::string_view name() const override { return "group_norm"; }
  std::vector<TensorType> infer(Types inputs) const override { return {inputs[0], {{inputs[0].shape[0], groups_, 2}}}; }
  Traits traits() const override { return {.overwrites = {{0, 0}}, .samples_apart = true, .any_float = true}; }
  void gradient(Backprop& step) const override;
  Bytes workspace(Types inputs, const DeviceProfile& device) const override;
  SNUG_KERNELS;

 private:
  int64_t groups_;
  float epsilon_;
};

/// (x, gamma, moments, dy) -> (dx, each sample's dgamma, each sample's dbeta)
class GroupNormGradient final : public Op {
 public:
  enum Input { kX, kGamma, kMoments, kDy };

  std::string_view name() const override { return "group_norm_gradient"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.overwrites = {{0, kX}, {0, kDy}}}; }
  Bytes workspace(Types inputs, const DeviceProfile& device) const override;
  SNUG_KERNELS;
};

}  // namespace snug
