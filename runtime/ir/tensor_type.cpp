#include "snug/runtime/ir/tensor_type.h"

#include <numeric>
#include <utility>

namespace snug {
namespace {

AxisOrder without_units(AxisOrder order, const Shape& shape) {
  std::erase_if(order, [&](int axis) { return shape[axis] == 1; });
  return order;
}

}  // namespace

AxisOrder row_major_order(int rank) {
  AxisOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

AxisOrder standard_order(int rank) { return rank == 4 ? AxisOrder{0, 2, 3, 1} : row_major_order(rank); }

TensorType TensorType::ordered(Shape shape, DType dtype, AxisOrder order) {
  TensorType type{std::move(shape), dtype};
  const AxisOrder standard = type.axes();
  if (order != standard && without_units(order, type.shape) != without_units(standard, type.shape))
    type.order = std::move(order);
  return type;
}

Shape TensorType::strides() const {
  const AxisOrder slowest_first = axes();
  Shape result(shape.size());
  int64_t stride = 1;
  for (int place = rank(); place-- > 0;) {
    result[slowest_first[place]] = stride;
    stride *= shape[slowest_first[place]];
  }
  return result;
}

bool TensorType::operator==(const TensorType& other) const {
  return shape == other.shape && dtype == other.dtype &&
         (order == other.order || without_units(axes(), shape) == without_units(other.axes(), shape));
}

}  // namespace snug
