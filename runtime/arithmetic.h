#pragma once

#include <cstdint>

namespace snug {

constexpr int64_t ceil_div(int64_t count, int64_t divisor) { return (count + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t count, int64_t multiple) { return ceil_div(count, multiple) * multiple; }

}  // namespace snug
