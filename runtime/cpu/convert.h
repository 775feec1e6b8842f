#pragma once

#include "snug/runtime/ir/shape.h"

namespace snug::cpu {

/// Copies `count` numbers from one type to another, rounding floats to nearest.
void convert(const void* source, DType from, void* target, DType to, int64_t count);

}  // namespace snug::cpu
