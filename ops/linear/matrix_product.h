#pragma once

#include <memory>

#include "snug/runtime/ir/graph.h"

namespace snug {

/// `count` products of row-major [rows x depth] by [depth x columns]. A transposed factor is stored the other way.
struct ProductForm {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  bool left_transposed = false;
  bool right_transposed = false;
  int64_t count = 1;
  bool adds = false;    // a tensor like the result
  bool biased = false;  // a number for each column
  float scale = 1;      // of the product alone

  double flops() const { return 2 * static_cast<double>(count * rows * columns) * static_cast<double>(depth); }
  Efficiency efficiency(DType dtype, const DeviceProfile& device) const;
  Bytes workspace(const DeviceProfile& device) const;
};

/// (a, b, [addend], [bias]) -> scale a b + addend + bias, summed in FP32.
class MatrixProduct final : public Op {
 public:
  MatrixProduct(const ProductForm& form, TensorType result, std::string_view name = "matrix_product")
      : form(form), result(std::move(result)), name_(name) {}

  std::string_view name() const override { return name_; }
  std::vector<TensorType> infer(Types /*inputs*/) const override { return {result}; }
  Traits traits() const override { return form.adds ? Traits{.overwrites = {{0, 2}}} : Traits(); }
  void gradient(Backprop& step) const override;
  std::optional<TileRecipe> tile(const Node& node, const AxisPart& part) const override;
  double flops() const override { return form.flops(); }
  Efficiency efficiency(Types /*inputs*/, const DeviceProfile& device) const override {
    return form.efficiency(result.dtype, device);
  }
  Bytes workspace(Types /*inputs*/, const DeviceProfile& device) const override { return form.workspace(device); }
  SNUG_KERNELS;

  const ProductForm form;
  const TensorType result;

 private:
  std::string name_;
};

/// (an FP32 state, a, b, Carry): Accumulate of a product with no scale, which is never rounded or stored.
class AccumulateProduct final : public Op {
 public:
  explicit AccumulateProduct(const MatrixProduct& product) : form_(product.form), name_(product.name()) {}

  std::string_view name() const override { return name_; }
  std::vector<TensorType> infer(Types inputs) const override { return {inputs[0]}; }
  Traits traits() const override { return {.writes_state = true}; }
  double flops() const override { return form_.flops(); }
  Efficiency efficiency(Types inputs, const DeviceProfile& device) const override {
    return form_.efficiency(inputs[1].dtype, device);
  }
  Bytes workspace(Types /*inputs*/, const DeviceProfile& device) const override { return form_.workspace(device); }
  SNUG_KERNELS;

 private:
  ProductForm form_;
  std::string name_;
};

/// The least GPU workspace for any product: with none, cuBLASLt has no kernel at all for some tall matrices.
inline constexpr Bytes kLeastProductWorkspace = 1_MiB;

/// a b and a' b in FP32, with each input read as the matrix of its rows and channels.
Value product(Value a, Value b, const std::string& scope);
Value transposed_product(Value a, Value b, const std::string& scope);

}  // namespace snug
