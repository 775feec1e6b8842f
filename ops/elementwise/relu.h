#pragma once

#include "snug/ops/elementwise/activation.h"
#include "snug/runtime/ir/op.h"

namespace snug {

class Relu final : public Op {
 public:
  explicit Relu(Activation activation) : activation(activation) {}

  std::string_view name() const override { return std::isinf(activation.ceiling) ? "relu" : "relu6"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.overwrites = {{0, 0}}}; }
  void gradient(Backprop& step) const override;
  SNUG_KERNELS;

  const Activation activation;
};

/// (dy, y) -> dx. It reads the output, so that the input need not be kept.
class ReluGradient final : public Op {
 public:
  explicit ReluGradient(Activation activation) : activation_(activation) {}

  std::string_view name() const override { return "relu_gradient"; }
  std::vector<TensorType> infer(Types inputs) const override { return {inputs[0]}; }
  Traits traits() const override { return {.overwrites = {{0, 0}, {0, 1}}}; }
  SNUG_KERNELS;

 private:
  Activation activation_;
};

}  // namespace snug
