#include "snug/planner/report/graph_text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

namespace snug {

std::string graph_text(const Graph& graph) {
  const auto name = [&](Value value) {
    const int state = graph.info(value).state;
    return state < 0 ? fmt::format("%{}", Graph::id(value)) : graph.states()[state].name;
  };
  const auto declared = [&](Value value) {
    const TensorType type = type_of(value);
    return fmt::format("{} {} {}{}", name(value), to_string(type.dtype), to_string(type.shape),
                       type.order.empty() ? "" : fmt::format(" order {}", fmt::join(type.order, "")));
  };
  const auto list = [](const std::vector<Value>& values, const auto& describe) {
    std::vector<std::string> words(values.size());
    std::ranges::transform(values, words.begin(), describe);
    return fmt::format("{}", fmt::join(words, ", "));
  };
  std::string text;
  for (const Node& node : graph.nodes())
    text += fmt::format("{} = {}({})\n", list(node.outputs, declared), node.label(), list(node.inputs, name));
  return text;
}

}  // namespace snug
