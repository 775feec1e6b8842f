#pragma once

#include "snug/ops/conv/window.h"
#include "snug/ops/norm/batch_norm.h"

// Batch norm, ReLU and max pooling as one. The first two keep or reverse each channel's order, so the winner can be
// found in x, and only it is normalised. NaN wins, as in Pool.
namespace snug {

/// (NormInput...) -> (y, the winners' x, the winners' taps)
class NormPool final : public Op {
 public:
  enum Output { kY, kWinners, kTaps };
  /// The tap of a winner that the ReLU stopped.
  static constexpr uint8_t kClosed = 0xff;
  /// The kernels unroll a window of up to this side, and two windows over a position along each axis.
  static constexpr int kMostSide = 3;
  static constexpr bool takes(const WindowAxis& axis) {
    return axis.kernel <= kMostSide && axis.kernel <= 2 * axis.stride;
  }

  NormPool(const NormForm& form, const Window& window) : form_(form), window_(window) {}

  std::string_view name() const override { return "batch_norm_relu_pool"; }
  std::vector<TensorType> infer(Types inputs) const override;
  void gradient(Backprop& step) const override;
  SNUG_KERNELS;

 private:
  NormForm form_;
  Window window_;
};

/// (NormInputGradient's inputs with a pooled dy, taps) -> dx
class NormPoolGradient final : public Op {
 public:
  NormPoolGradient(const NormForm& form, const Window& window) : form_(form), window_(window) {}

  std::string_view name() const override { return "batch_norm_pool_gradient"; }
  std::vector<TensorType> infer(Types inputs) const override { return {inputs[kNormX]}; }
  Traits traits() const override { return {.overwrites = {{0, kNormX}}}; }
  SNUG_KERNELS;

 private:
  NormForm form_;
  Window window_;
};

}  // namespace snug
