#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/transformer.h"
#include "snug/planner/passes/linear_layers.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

using LayersByName = std::map<std::string, LinearLayer>;

LayersByName choose_adapted(const std::vector<LinearLayer>& layers, const std::vector<std::string>& targets) {
  LayersByName chosen;
  std::set<std::string> endings;
  for (const LinearLayer& layer : layers) {
    if (targets.empty() && layer.in_block) chosen[layer.name] = layer;
    endings.insert(layer.name.substr(layer.name.rfind('.') + 1));
  }
  for (const std::string& target : targets) {
    const auto matches = [&](const LinearLayer& layer) { return ('.' + layer.name).ends_with('.' + target); };
    if (std::ranges::none_of(layers, matches))
      reject("cannot adapt '{}': the names of the model's linear layers end in {}", target, fmt::join(endings, ", "));
    for (const LinearLayer& layer : layers) {
      if (matches(layer)) chosen[layer.name] = layer;
    }
  }
  if (chosen.empty()) reject("LoRA adapts the linear layers before a model's head, and this model has none");
  return chosen;
}

void mark_base(Graph& graph, const LayersByName& adapted, const std::set<std::string>& trained) {
  for (State state : std::vector(graph.states())) {
    const std::string layer = state.name.substr(0, state.name.rfind('.'));
    if ((state.role != Role::parameter && state.role != Role::statistic) || trained.contains(layer)) continue;
    state.frozen = true;
    state.tuning = Tuning::base;
    state.inputs_first = adapted.contains(layer) && adapted.at(layer).inputs_first;
    graph.redeclare(state);
  }
}

// The layer's own product comes last, so that it is the one to take in the sum, whose traffic its arithmetic hides.
Value with_adapter(const Node& node, const std::string& layer, const Lora& lora) {
  Graph& graph = Graph::of(node.inputs[0]);
  const auto factor = [&](const char* name, const Shape& shape, const Init& init) {
    return graph.state(
        {.role = Role::parameter, .name = layer + name, .type = {shape}, .init = init, .tuning = Tuning::adapter});
  };
  const int64_t inputs = node.inputs[0].shape().back();
  const Value down =
      factor(".lora_A.weight", {lora.rank, inputs}, Init::uniform(1 / std::sqrt(static_cast<float>(inputs))));
  const Value up = factor(".lora_B.weight", {node.outputs[0].shape().back(), lora.rank}, Init::constant(0));
  Value thin = linear(node.inputs[0], down);
  if (lora.scale() != 1)
    thin = emit_formula({"lora_scale", operand_at(0) * lora.scale(), {}, {.linearity = Linearity::one_input}}, {thin},
                        layer);
  const Value change = linear(thin, up);
  return emit_add(graph.add(node.op, node.inputs, node.scope)[0], change, layer);
}

}  // namespace

void add_adapters(StepGraphs& step, const Lora& lora) {
  if (lora.rank < 0 || lora.alpha < 0 || !std::isfinite(lora.alpha))
    reject("LoRA's rank and alpha must be positive, not {} and {}", lora.rank, lora.alpha);
  const std::array graphs{step.graphs[Phase::piece].get(), step.graphs[Phase::evaluate].get()};
  const std::vector<LinearLayer> layers = linear_layers(*graphs[graphs[0]->nodes().empty() ? 1 : 0]);
  const LayersByName adapted = choose_adapted(layers, lora.targets);
  std::set<std::string> head;
  for (auto layer = layers.rbegin(); lora.trains_head && layer != layers.rend() && !layer->in_block; ++layer) {
    if (!adapted.contains(layer->name)) head.insert(layer->name);
  }
  for (Graph* graph : graphs) {
    mark_base(*graph, adapted, head);
    rewrite(*graph, [&](const Node& node, const Readers& /*readers*/) {
      const std::optional<LinearLayer> layer = linear_layer_of(node);
      return layer && adapted.contains(layer->name) ? std::vector{with_adapter(node, layer->name, lora)}
                                                    : std::vector<Value>();
    });
  }
}

}  // namespace snug
