#pragma once

#include "snug/ops/elementwise/functions.h"
#include "snug/ops/math.h"

namespace snug {

/// A 16-bit type if every tensor has it, or if the rest are weights that join an activation, as a bias does. Otherwise
/// FP32.
DType common_type(const std::vector<Value>& tensors);

/// Settles the operands' sums over samples, types and shapes, and appends the op that computes `function` of them.
Value apply_function(Function function, std::vector<Operand> operands);

}  // namespace snug
