#pragma once

#include <string>

#include "snug/runtime/ir/graph.h"

namespace snug {

/// A line for each node: "%7 fp16 [8,64,56,56] = layer1.0.bn1: batch_norm_relu(%4, %5, %6, layer1.0.bn1.weight, ...)".
std::string graph_text(const Graph& graph);

}  // namespace snug
