#pragma once

#include <optional>
#include <vector>

#include "snug/runtime/ir/loop.h"

// Joins loops whose inputs are numbered alike. Each gives nothing where the result would need more than strides and
// boxes.
namespace snug {

/// `reader`, working out its input `input` wherever it loaded it. `maker` has one write, which sums nothing.
std::optional<Loop> inline_input(Loop reader, int input, const Loop& maker);

/// One loop with the writes of both. `made` numbers the first's outputs, and `shared` is an input or output of the
/// first that the second reads, or -1 to pair their points as they come.
std::optional<Loop> side_by_side(Loop first, const std::vector<int>& made, Loop second, int shared);

/// Gives each input the number `numbers[input]`.
Loop renumbered(Loop loop, const std::function<int(int)>& number);
Loop without_write(const Loop& loop, int output);

}  // namespace snug
