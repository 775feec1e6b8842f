#include <algorithm>
#include <cmath>
#include <set>

#include "snug/ops/training.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ir/graph.h"

namespace snug {
namespace {

State input_named(const Graph& graph, const char* name) {
  for (const State& state : graph.states()) {
    if (state.role == graph.settings.input_role && state.name == name) return state;
  }
  reject("mixup needs a model with the input '{}'", name);
}

// Runs again all that follows from the labels, so it serves any loss. Its denominators are sums over the batch, and the
// other labels are the same ones in another order.
void mix_losses(Graph& graph, std::vector<NamedValue>& losses, float alpha) {
  if (input_named(graph, "inputs").type.host_dtype() == DType::i64)
    reject("mixup cannot mix 'inputs' that are integers");
  for (const State& state : graph.states()) {
    const std::set<std::string> known{"inputs", "labels", kPieceInfo};
    if (state.role == graph.settings.input_role && !known.contains(state.name))
      reject("mixup mixes only 'inputs' and 'labels', but the model also takes '{}'", state.name);
  }
  State labels = input_named(graph, "labels");
  const Value own = graph.state(labels);
  labels.name = kMixLabels;
  std::map<int, Value> other{{Graph::id(own), graph.state(labels)}};
  const auto twin = [&](Value value) { return other.contains(Graph::id(value)) ? other.at(Graph::id(value)) : value; };
  for (const Node& node : std::vector(graph.nodes())) {
    std::vector<Value> inputs(node.inputs.size());
    std::ranges::transform(node.inputs, inputs.begin(), twin);
    if (inputs == node.inputs || node.op->traits().writes_state) continue;
    const std::vector<Value> outputs = graph.add(node.op, inputs, node.scope);
    for (size_t i = 0; i < outputs.size(); ++i) other[Graph::id(node.outputs[i])] = outputs[i];
  }
  const Value share = mean(graph.state(
      {.role = labels.role, .name = kMixShare, .type = {{graph.settings.samples}}, .init = Init::constant(alpha)}));
  for (NamedValue& loss : losses) {
    if (twin(loss.value) != loss.value) loss.value = loss.value * share + twin(loss.value) * (1 - share);
  }
}

}  // namespace

Model with_mixup(const Model& model, float alpha) {
  if (!(alpha >= 0) || !std::isfinite(alpha)) reject("mixup's alpha must be a number that is 0 or more, not {}", alpha);
  if (alpha == 0) return model;
  std::vector<Model> mixed;
  for (const Model& variant : model.variants()) {
    mixed.emplace_back([variant, alpha](const Scope& root) {
      ModelResult result = variant(root);
      if (root.training()) mix_losses(Graph::of(root), result.losses, alpha);
      return result;
    });
  }
  return any_of(mixed);
}

}  // namespace snug
