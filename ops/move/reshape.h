#pragma once

#include "snug/ops/math.h"
#include "snug/runtime/ir/graph.h"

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

/// Reads memory as [...][rows][middle][columns][inner], and writes it with the rows and columns swapped.
class Transpose final : public Op {
 public:
  struct Swap {
    int64_t rows = 1;
    int64_t columns = 1;
    int64_t middle = 1;
    int64_t inner = 1;

    bool operator==(const Swap&) const = default;
    Swap inverse() const { return {columns, rows, middle, inner}; }
    /// Where the result's element `index` comes from.
    template <typename Quotient>
    constexpr int64_t source(int64_t index, const Quotient& quotient) const {
      const auto take = [&](int64_t extent) {
        const int64_t before = index;
        index = extent == 1 ? index : quotient(index, extent);
        return before - index * extent;
      };
      const int64_t within = take(inner);
      const int64_t row = take(rows);
      const int64_t between = take(middle);
      const int64_t column = take(columns);
      return (((index * rows + row) * middle + between) * columns + column) * inner + within;
    }
  };

  Transpose(const Swap& swap, Shape shape) : swap(swap), shape_(std::move(shape)) {}

  std::string_view name() const override { return "transpose"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.linearity = Linearity::all_inputs, .moves = true}; }
  void gradient(Backprop& step) const override;
  SNUG_KERNELS;

  const Swap swap;

 private:
  Shape shape_;
};

}  // namespace snug
