#pragma once

#include "snug/ops/math.h"
#include "snug/runtime/graph.h"

namespace snug {

/// The same bytes under another shape.
class View final : public Op {
 public:
  explicit View(Shape shape) : shape_(std::move(shape)) {}

  std::string_view name() const override { return "view"; }
  std::vector<TensorType> infer(Types inputs) const override { return {{shape_, inputs[0].dtype}}; }
  Traits traits() const override { return {.view = true, .linearity = Linearity::all_inputs}; }
  void gradient(Backprop& step) const override;
  void run_cpu(const Call& /*call*/) const override {}

 private:
  Shape shape_;
};

/// The same tensor with no gradient, and with a stated relation to the samples.
class Alias final : public Op {
 public:
  explicit Alias(Samples samples) : samples_(samples) {}

  std::string_view name() const override { return "alias"; }
  std::vector<TensorType> infer(Types inputs) const override { return {inputs[0]}; }
  Traits traits() const override {
    return {.view = true, .samples = samples_, .linearity = Linearity::all_inputs, .stops_gradient = true};
  }
  void run_cpu(const Call& /*call*/) const override {}

 private:
  Samples samples_;
};

/// Reads memory as [leading extent][rows][columns], and writes it as [leading extent][columns][rows].
class Transpose final : public Op {
 public:
  Transpose(int64_t rows, int64_t columns, Shape shape) : rows_(rows), columns_(columns), shape_(std::move(shape)) {}

  std::string_view name() const override { return "transpose"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.linearity = Linearity::all_inputs}; }
  void gradient(Backprop& step) const override;
  SNUG_KERNELS;

 private:
  int64_t rows_;
  int64_t columns_;
  Shape shape_;
};

}  // namespace snug
