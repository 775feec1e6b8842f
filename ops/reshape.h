#pragma once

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

/// PyTorch's reshape. It is a view, unless channels-last storage makes it move elements.
Value reshape(Value x, const Shape& shape);

}  // namespace snug
