#pragma once

#include <optional>
#include <vector>

#include "snug/runtime/ir/graph.h"

namespace snug {

/// The row-major elements of an FP32 value that loops make from the model's constants alone. Nothing for any other, or
/// if a tensor on the way is too large to work out while planning.
std::optional<std::vector<float>> constant_values(Value value);

}  // namespace snug
