#pragma once

#include "snug/runtime/graph.h"

namespace snug {

/// (a, b) -> a b, or a' b, in FP32. Each input is read as the matrix of its rows and channels.
class MatrixProduct final : public Op {
 public:
  MatrixProduct(const TensorType& left, const TensorType& right, bool left_transposed)
      : rows_(left_transposed ? left.channels() : left.rows()),
        columns_(right.channels()),
        depth_(right.rows()),
        left_transposed_(left_transposed) {}

  std::string_view name() const override { return "matrix_product"; }
  std::vector<TensorType> infer(Types /*inputs*/) const override { return {{{rows_, columns_}}}; }
  double flops() const override { return 2 * static_cast<double>(rows_ * columns_) * static_cast<double>(depth_); }
  Bytes workspace(Types inputs, const DeviceProfile& device) const override;
  SNUG_KERNELS;

 private:
  int64_t rows_;
  int64_t columns_;
  int64_t depth_;
  bool left_transposed_;
};

/// The least GPU workspace for any product: with none, cuBLASLt has no kernel at all for some tall matrices.
inline constexpr Bytes kLeastProductWorkspace = 1_MiB;

Value product(Value a, Value b, const std::string& scope);
Value transposed_product(Value a, Value b, const std::string& scope);

}  // namespace snug
