#pragma once

#include <optional>

#include "snug/ops/elementwise/dropout_mask.h"
#include "snug/ops/norm/group_norm.h"
#include "snug/runtime/ir/backprop.h"

namespace snug {

/// (x, gamma, beta) -> (y, GroupMoments by row)
class LayerNorm final : public Op {
 public:
  explicit LayerNorm(float epsilon) : epsilon_(epsilon) {}

  std::string_view name() const override { return "layer_norm"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.overwrites = {{0, 0}}, .any_float = true, .rows_apart = true}; }
  void gradient(Backprop& step) const override;
  SNUG_KERNELS;

 private:
  float epsilon_;
};

/// (dy, x, gamma, moments, [addend], [piece]) -> (dx + addend, dgamma, dbeta, [that after dropout], [column sums]).
/// The extras are what the backward pass does next with dx, wherever a norm follows a residual branch.
class LayerNormGradient final : public Op {
 public:
  enum Input { kDy, kX, kGamma, kMoments, kAddend };
  enum Output { kDx, kDgamma, kDbeta, kDropped };
  struct Form {
    bool adds = false;
    std::optional<DropoutMask> dropout;
    bool sums = false;  // of the dropout's result, if there is one
  };
  /// A GPU's block holds rows up to this wide. Longer ones take a pass of their own for their GroupCorrections.
  static constexpr int64_t kWidestRow = 4096;

  explicit LayerNormGradient(const Form& form) : form_(form) {}
  /// The most partial sums that a GPU kernel keeps for each channel.
  static int64_t slices(const TensorType& x);

  std::string_view name() const override { return "layer_norm_gradient"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override;
  Bytes workspace(Types inputs, const DeviceProfile& device) const override;
  SNUG_KERNELS;

 private:
  Form form_;
};

}  // namespace snug
