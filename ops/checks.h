#pragma once

#include "snug/runtime/fail.h"
#include "snug/runtime/ir/backprop.h"

// For shape rules.
namespace snug {

inline void expect_float(const TensorType& type) {
  if (!type.is_float()) reject("needs floats, but {} is {}", to_string(type.shape), to_string(type.dtype));
}

inline void expect_image(const TensorType& type) {
  expect_float(type);
  if (type.rank() != 4) reject("needs [samples,channels,height,width], not {}", to_string(type.shape));
}

inline void expect_share(std::string_view name, float share) {
  if (!(share >= 0 && share <= 1)) reject("{} {} is outside 0 to 1", name, share);
}

inline void expect_epsilon(float epsilon) {
  if (!(epsilon > 0)) reject("epsilon must be positive, not {}", epsilon);
}

/// `axis`, which may count from the end, as an index.
inline int axis_index(const Shape& shape, int axis) {
  const int rank = static_cast<int>(shape.size());
  if (axis < -rank || axis >= rank) reject("{} has no axis {}", to_string(shape), axis);
  return (axis + rank) % rank;
}

/// The same for an op that cannot work along the samples' axis.
inline int axis_within_sample(Value x, int axis) {
  axis = axis_index(x.shape(), axis);
  if (axis == 0 && samples_of(x) == Samples::leading_axis) {
    reject("axis 0 of {} holds the batch's samples", to_string(x.shape()));
  }
  return axis;
}

/// For the function that users call: runs `rule`, and puts the scope and the op's name before its error.
template <typename Rule>
auto checked(const std::string& scope, std::string_view name, const std::vector<Value>& inputs, const Rule& rule) {
  try {
    return rule();
  } catch (const InputError& error) {
    reject_op(scope, name, inputs, error.what());
  }
}

}  // namespace snug
