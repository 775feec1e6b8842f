#pragma once

#include <string>

#include "snug/runtime/ir/graph.h"

namespace snug {

/// What a pass broke, or empty: each value must be made once, before its readers, and have the type that its op infers.
std::string find_flaw(const Graph& graph);

}  // namespace snug
