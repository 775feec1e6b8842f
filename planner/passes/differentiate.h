#pragma once

#include <functional>

#include "snug/runtime/ir/graph.h"

namespace snug {

/// Appends the ops that carry `seed`, the gradient of `loss`, back to `parameters`, and only those. Calls `deliver`
/// with a parameter's index and gradient as soon as that is whole; a parameter that the loss ignores gets no call.
void differentiate(Value loss, Value seed, const std::vector<Value>& parameters,
                   const std::function<void(size_t, Value)>& deliver);

}  // namespace snug
