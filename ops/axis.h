#pragma once

#include <optional>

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

/// `own` in a tile of `type` that has `count` places on the axis `cut`. Nothing if that is the axis of the work.
inline std::optional<Axis> axis_in_tile(Axis own, const TensorType& type, int cut, int64_t count) {
  const Axis other = axis_of(type, cut);
  if (other.inner < own.inner) return Axis{own.outer, own.extent, own.inner / other.extent * count};
  if (other.outer < own.outer) return Axis{own.outer / other.extent * count, own.extent, own.inner};
  return std::nullopt;
}

}  // namespace snug
