#include "snug/planner/passes/coupling.h"

#include <algorithm>

namespace snug {

// A piece holds only its part of a sum over samples. Parts still add up after a linear op, and after no other.
std::string find_coupling(const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    const Traits traits = node.op->traits();
    const auto count = [&](Samples samples) {
      return std::count_if(node.inputs.begin(), node.inputs.end(), [&](Value v) { return samples_of(v) == samples; });
    };
    const auto sums = count(Samples::summed);
    if (sums == 0 || traits.writes_state) continue;
    const auto floats =
        std::count_if(node.inputs.begin(), node.inputs.end(), [](Value v) { return type_of(v).is_float(); });
    const bool linear = (traits.linearity == Linearity::all_inputs && sums == floats) ||
                        (traits.linearity == Linearity::one_input && sums == 1 && count(Samples::leading_axis) == 0);
    if (!linear) return node.label();
  }
  return "";
}

}  // namespace snug
