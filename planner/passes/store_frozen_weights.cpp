#include <algorithm>
#include <array>
#include <map>

#include "snug/ops/linear/nf4.h"
#include "snug/ops/move/embedding.h"
#include "snug/planner/passes/linear_layers.h"
#include "snug/planner/passes/piece_graphs.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

using StatesByName = std::map<std::string, State>;

// The weight among `weights` that `value` is, or null.
State* find_weight(StatesByName& weights, Value value) {
  const Graph& graph = Graph::of(value);
  const int index = graph.info(value).state;
  if (index < 0 || graph.states()[index].role != Role::parameter) return nullptr;
  const auto found = weights.find(graph.states()[index].name);
  return found == weights.end() ? nullptr : &found->second;
}

bool is_frozen(const State& state, const Request& request) {
  const auto holds = [&](const std::string& prefix) { return is_under(state.name, prefix); };
  return state.role == Role::parameter && state.tuning != Tuning::adapter &&
         (!request.optimizer || state.frozen || std::ranges::any_of(request.options.freeze, holds));
}

// Those that change, as they are to be stored. Narrowing changes no bit, as every reader would round them so anyway.
StatesByName choose_storage(std::span<Graph* const> graphs, const Request& request) {
  StatesByName weights;
  for (const Graph* graph : graphs) {
    for (const State& state : graph->states()) {
      if (is_frozen(state, request)) weights.emplace(state.name, state).first->second.type.dtype = request.precision();
    }
  }
  for (const Graph* graph : graphs) {
    for (const Node& node : graph->nodes()) {
      const bool narrows = (node.op->traits().casts || made_by<Embedding>(node.outputs[0])) &&
                           node.outputs[0].dtype() == request.precision();
      for (const Value input : node.inputs) {
        if (State* weight = find_weight(weights, input); weight && !narrows) weight->type.dtype = DType::f32;
      }
    }
    if (request.options.frozen != Frozen::nf4) continue;
    for (const LinearLayer& layer : linear_layers(*graph)) {
      if (layer.in_block && weights.contains(layer.weight())) weights.at(layer.weight()).nf4 = true;
    }
  }
  std::erase_if(weights, [](const auto& named) { return !named.second.nf4 && named.second.type.dtype == DType::f32; });
  return weights;
}

void store_as(Graph& graph, StatesByName& weights) {
  for (const State& state : graph.states()) {
    if (state.role == Role::parameter && weights.contains(state.name)) graph.redeclare(weights.at(state.name));
  }
  rewrite(graph, [&](const Node& node, const Readers& /*readers*/) -> std::vector<Value> {
    std::vector<Value> inputs = node.inputs;
    for (Value& input : inputs) {
      const State* weight = find_weight(weights, input);
      if (weight && weight->nf4) input = emit(Dequantize(weight->type), {input}, weight->name);
    }
    if (node.op->traits().casts && inputs[0].dtype() == node.outputs[0].dtype()) return inputs;
    return inputs == node.inputs ? std::vector<Value>() : graph.add(node.op, inputs, node.scope);
  });
}

}  // namespace

void store_frozen_weights(StepGraphs& step, const Request& request) {
  const std::array graphs{step.graphs[Phase::piece].get(), step.graphs[Phase::evaluate].get()};
  StatesByName weights = choose_storage(graphs, request);
  if (request.options.frozen == Frozen::nf4 &&
      std::ranges::none_of(weights, [](const auto& named) { return named.second.nf4; }))
    reject(
        "nf4 is for the frozen linear layers of a model's blocks, and there are none; train with LoRA, or freeze some");
  for (Graph* graph : graphs) store_as(*graph, weights);
}

}  // namespace snug
