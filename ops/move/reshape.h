#pragma once

#include <memory>
#include <string>
#include <utility>

#include "snug/ops/math.h"
#include "snug/runtime/ir/graph.h"

namespace snug {

/// The same bytes as another shape and order.
class View final : public Op {
 public:
  explicit View(TensorType result) : result_(std::move(result)) {}

  std::string_view name() const override { return "view"; }
  std::vector<TensorType> infer(Types inputs) const override {
    return {{result_.shape, inputs[0].dtype, result_.order}};
  }
  Traits traits() const override {
    return {.view = true, .linearity = Linearity::all_inputs, .any_order = true, .wide_gradient = true};
  }
  void gradient(Backprop& step) const override;
  std::optional<TileRecipe> tile(const Node& node, const AxisPart& part) const override;
  void run_cpu(const Call& /*call*/) const override {}

 private:
  TensorType result_;
};

/// The same tensor with no gradient, and with a stated relation to the samples.
class Alias final : public Op {
 public:
  explicit Alias(Samples samples) : samples_(samples) {}

  std::string_view name() const override { return "alias"; }
  std::vector<TensorType> infer(Types inputs) const override { return {inputs[0]}; }
  Traits traits() const override {
    return {.view = true,
            .samples = samples_,
            .linearity = Linearity::all_inputs,
            .stops_gradient = true,
            .any_order = true};
  }
  std::optional<TileRecipe> tile(const Node& node, const AxisPart& part) const override;
  void run_cpu(const Call& /*call*/) const override {}

 private:
  Samples samples_;
};

/// `reshape` for passes and gradient rules, which checks nothing.
Value reshaped(Value x, const Shape& shape, const std::string& scope = "");

/// For an op whose result may take any input's order.
void keep_samples_slowest(std::vector<Value>& inputs);

/// For an op along the last axis: `x` at rank 2 or 3, where the standard order is row-major.
Value as_rows(Value x);

}  // namespace snug
