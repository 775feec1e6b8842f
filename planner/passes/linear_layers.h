#pragma once

#include <optional>
#include <string>
#include <vector>

#include "snug/runtime/ir/graph.h"

namespace snug {

/// A product of the samples with a parameter that is named NAME.weight, however the model wrote it.
struct LinearLayer {
  std::string name;
  bool inputs_first = false;  // the weight is [inputs, outputs]
  bool in_block = false;

  std::string weight() const { return name + ".weight"; }
};

/// Leaves `in_block` unset.
std::optional<LinearLayer> linear_layer_of(const Node& node);

/// The model's own, in the order in which they run. Those in blocks lie in a numbered scope, as "layers.0.up" does. A
/// model with no such layer is one block and its last layer.
std::vector<LinearLayer> linear_layers(const Graph& graph);

}  // namespace snug
