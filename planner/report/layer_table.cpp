#include "snug/planner/report/layer_table.h"

#include <fmt/format.h>

#include <algorithm>

#include "snug/planner/cost_model.h"

namespace snug {
namespace {

struct Layer {
  std::string name;
  Bytes state = 0;
  Bytes largest = 0;
  Bytes at_peak = 0;
  double seconds = 0;

  void add(const Layer& other) {
    state += other.state;
    largest = std::max(largest, other.largest);
    at_peak += other.at_peak;
    seconds += other.seconds;
  }
};

// The first `depth` parts of a dotted name.
std::string head_of(const std::string& name, int depth) {
  size_t end = 0;
  while (depth-- > 0 && end != std::string::npos) end = name.find('.', end + 1);
  return name.substr(0, end);
}

// In the model's own order. Whatever belongs to no layer with weights comes last, with no name.
std::vector<Layer> gather(const PlanImpl& plan, int depth) {
  std::vector<Layer> layers;
  std::map<std::string, size_t> index;
  for (const Slot* slot : plan.step.slots_of(Role::parameter)) {
    const std::string name = head_of(slot->name.substr(0, slot->name.rfind('.')), depth);
    if (index.try_emplace(name, layers.size()).second) layers.push_back({name});
  }
  layers.emplace_back();
  const auto layer_of = [&](std::string name) -> Layer& {
    for (name = head_of(name, depth); !index.contains(name); name.resize(name.rfind('.'))) {
      if (name.find('.') == std::string::npos) return layers.back();
    }
    return layers[index[name]];
  };
  for (const Slot& slot : plan.step.slots) {
    const bool of_a_layer = slot.role <= Role::optimizer && slot.offset < kHostBase;
    if (of_a_layer) layer_of(slot.name).state += slot.held_bytes();
  }
  for (const LiveTensor& tensor : plan.peak_tensors) layer_of(tensor.scope).at_peak += tensor.bytes;
  const Program& program = plan.step_of(plan.fullest).programs[plan.request.optimizer ? Phase::piece : Phase::evaluate];
  const auto pieces = static_cast<double>(plan.summary.micro_batches.size());
  for (const Launch& launch : program.launches) {
    const Node& node = program.graph->nodes()[launch.node];
    const Bytes made = node.op->traits().writes_state ? 0 : type_of(node.outputs[0]).bytes();
    layer_of(node.scope).add({.largest = made, .seconds = pieces * estimate_seconds(node, plan.request.device)});
  }
  return layers;
}

}  // namespace

std::string layer_table(const PlanImpl& plan) {
  constexpr size_t kFewest = 5;
  constexpr size_t kMost = 16;
  constexpr int kDeepest = 4;
  std::vector<Layer> layers = gather(plan, 1);
  for (int depth = 2; layers.size() < kFewest && depth <= kDeepest; ++depth) layers = gather(plan, depth);
  while (layers.size() > kMost) {
    const auto lightest = std::ranges::min_element(layers.begin(), layers.end() - 1, {}, [](const Layer& layer) {
      return layer.state + layer.largest + layer.at_peak;
    });
    layers.back().add(*lightest);
    layers.erase(lightest);
  }
  layers.back().name = "the rest";

  std::string text =
      fmt::format("  {:<22}{:>12}{:>16}{:>13}{:>12}\n", "By layer", "state", "largest tensor", "at the peak", "step");
  for (const Layer& layer : layers) {
    text += fmt::format("    {:<20}{:>12}{:>16}{:>13}{:>9.1f} ms\n", layer.name, format_bytes(layer.state),
                        format_bytes(layer.largest), format_bytes(layer.at_peak), 1e3 * layer.seconds);
  }
  return text;
}

}  // namespace snug
