#pragma once

#include <array>

#include "snug/runtime/ir/formula.h"

namespace snug::cpu {

/// The most numbers that one call works on.
inline constexpr int64_t kTileLength = 512;

/// out[i] = kind(x[0][i], ...), for a primitive that is no leaf. `out` is none of the arguments.
void compute(Primitive kind, const std::array<const float*, 3>& x, float* out, int64_t count);

}  // namespace snug::cpu
