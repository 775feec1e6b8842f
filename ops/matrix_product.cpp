#include "snug/ops/matrix_product.h"

#include <algorithm>

#include "snug/ops/cpu/product.h"

namespace snug {

Bytes MatrixProduct::workspace(Types /*inputs*/, const DeviceProfile& device) const {
  if (!device.gpu) return cpu::product_workspace({rows_, columns_, depth_});
  // A partial result for each slice of the depth.
  const int64_t slices = std::clamp<int64_t>(depth_ / 64, 1, 256);
  return std::max(kLeastProductWorkspace,
                  std::min(device.workspace_limit, 1_MiB + slices * rows_ * columns_ * size_of(DType::f32)));
}

Value product(Value a, Value b, const std::string& scope) {
  return emit(MatrixProduct(type_of(a), type_of(b), false), {a, b}, scope);
}

Value transposed_product(Value a, Value b, const std::string& scope) {
  return emit(MatrixProduct(type_of(a), type_of(b), true), {a, b}, scope);
}

}  // namespace snug
