#pragma once

#include <vector>

#include "snug/ops/math.h"
#include "snug/runtime/ir/op.h"

namespace snug {

/// A 16-bit type if every tensor has it, or if the rest are weights that join an activation, as a bias does. Otherwise
/// FP32.
DType common_type(const std::vector<Value>& tensors);

/// Settles the operands' sums over samples, types and shapes, and appends the op.
Value emit_elementwise(const ElementwiseOp& op, std::vector<Operand> operands, const Traits& traits);

}  // namespace snug
