#pragma once

#include "snug/runtime/ir/tensor_type.h"

namespace snug {

/// Memory seen as [outer][extent][inner], where an op works along the middle.
struct Axis {
  int64_t outer = 1;
  int64_t extent = 1;
  int64_t inner = 1;
};

inline Axis axis_of(const TensorType& type, int axis) {
  const int64_t inner = type.strides()[axis];
  return {type.elements() / (type.shape[axis] * inner), type.shape[axis], inner};
}

}  // namespace snug
