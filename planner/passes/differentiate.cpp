#include "snug/planner/passes/differentiate.h"

#include <algorithm>

#include "snug/ops/elementwise/elementwise.h"
#include "snug/planner/passes/rewriting.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ir/backprop.h"

namespace snug {
namespace {

// By value id: whether it depends on a parameter.
std::vector<bool> reach_from(const Graph& graph, const std::vector<Value>& parameters) {
  std::vector<bool> reached(graph.value_count());
  for (const Value parameter : parameters) reached[Graph::id(parameter)] = true;
  for (const Node& node : graph.nodes()) {
    if (node.op->traits().stops_gradient) continue;
    if (std::none_of(node.inputs.begin(), node.inputs.end(), [&](Value v) { return reached[Graph::id(v)]; })) continue;
    for (const Value output : node.outputs) reached[Graph::id(output)] = type_of(output).is_float();
  }
  return reached;
}

// A gradient lies as its value does. That of a 16-bit weight may stay in FP32, where a sum over the batch has room.
Value fitted(Value gradient, Value value, bool may_be_wide, const std::string& scope) {
  const TensorType type = type_of(value);
  const bool stays = may_be_wide && gradient.dtype() == DType::f32 && samples_of(value) == Samples::none;
  return in_order(stays ? gradient : emit_cast(gradient, type.dtype, scope), type.axes(), scope);
}

}  // namespace

void differentiate(Value loss, Value seed, const std::vector<Value>& parameters,
                   const std::function<void(size_t, Value)>& deliver) {
  Graph& graph = Graph::of(loss);
  graph.differentiating = true;
  const std::vector<Node> backward(graph.nodes().rbegin(), graph.nodes().rend());
  const std::vector<bool> wanted = reach_from(graph, parameters);
  std::vector<int> readers_left = count_readers(graph);
  std::vector<int> parameter_index(graph.value_count(), -1);
  for (size_t i = 0; i < parameters.size(); ++i) parameter_index[Graph::id(parameters[i])] = static_cast<int>(i);
  std::vector<Value> gradients(graph.value_count());
  if (wanted[Graph::id(loss)]) gradients[Graph::id(loss)] = seed;

  for (const Node& node : backward) {
    std::vector<bool> wants;
    wants.reserve(node.inputs.size());
    for (const Value input : node.inputs) wants.push_back(wanted[Graph::id(input)]);
    const Value incoming = gradients[Graph::id(node.outputs[0])];
    const bool wide = node.op->traits().wide_gradient;
    Backprop step(node, incoming ? fitted(incoming, node.outputs[0], wide, node.scope) : incoming, wants);
    if (step.gradient()) node.op->gradient(step);

    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const int id = Graph::id(node.inputs[i]);
      if (Value part = step.result(static_cast<int>(i))) {
        if (part.shape() != node.inputs[i].shape()) fail("{}: gradient {} has the wrong shape", node.label(), i);
        part = fitted(part, node.inputs[i], true, node.scope);
        gradients[id] = gradients[id] ? emit_add(gradients[id], part, node.scope) : part;
      }
      if (--readers_left[id] == 0 && parameter_index[id] >= 0 && gradients[id])
        deliver(parameter_index[id], gradients[id]);
    }
  }
}

}  // namespace snug
