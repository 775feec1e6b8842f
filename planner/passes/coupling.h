#pragma once

#include "snug/runtime/ir/graph.h"

namespace snug {

/// Names the first op of a forward graph whose result would differ if the batch ran in pieces. Empty if there is none.
std::string find_coupling(const Graph& graph);

}  // namespace snug
