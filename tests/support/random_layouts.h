#pragma once

#include <cstdint>
#include <vector>

#include "tests/support/op_cases.h"

namespace snug::testing {

/// A chain of views, copies, arithmetic and sums that is drawn from a seed, as a case.
OpCase random_layout_case(uint64_t seed);

/// What that case gives for the row-major input `x`, worked out element by element with none of snug's own code.
std::vector<float> random_layout_result(uint64_t seed, const std::vector<float>& x);

}  // namespace snug::testing
