#pragma once

#include "snug/runtime/op.h"

namespace snug {

/// Lets NaN through, so that a failed forward pass shows in the loss.
constexpr float rectify(float x) { return x < 0 ? 0 : x; }

class Relu final : public Op {
 public:
  std::string_view name() const override { return "relu"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.overwrites = {{0, 0}}}; }
  void gradient(Backprop& step) const override;
  SNUG_KERNELS;
};

/// (dy, y) -> dx. It reads the output, so that the input need not be kept.
class ReluGradient final : public Op {
 public:
  std::string_view name() const override { return "relu_gradient"; }
  std::vector<TensorType> infer(Types inputs) const override { return {inputs[0]}; }
  Traits traits() const override { return {.overwrites = {{0, 0}, {0, 1}}}; }
  SNUG_KERNELS;
};

}  // namespace snug
