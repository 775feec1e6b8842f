#include "snug/ops/optimizer/custom_update.h"

#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/math.h"
#include "snug/ops/optimizer/state_writes.h"
#include "snug/ops/optimizer/update.h"
#include "snug/runtime/fail.h"

namespace snug {

Value& ParameterUpdate::state(const std::string& suffix, const std::optional<Shape>& shape) {
  if (suffix.empty() || suffix.find('.') != std::string::npos || '.' + suffix == kAverageSuffix)
    reject("a state needs a name with no dot, other than 'ema', and not '{}'", suffix);
  const TensorType type{shape.value_or(gradient.shape())};
  const Value stored = Graph::of(step).state({.role = Role::optimizer, .name = name + '.' + suffix, .type = type});
  return states.try_emplace(suffix, stored).first->second;
}

void emit_custom_update(const CustomOptimizer& optimizer, const State& parameter, int row, const CustomScalars& step) {
  Graph& graph = Graph::of(step.paces);
  const auto setting = [&](size_t offset) {
    const auto place = static_cast<int64_t>((row * sizeof(Pace) + offset) / sizeof(float));
    return reshape(slice(step.paces, 0, place, place + 1), {});
  };
  const Value weight = graph.state({.role = Role::parameter, .name = parameter.name, .type = parameter.type});
  const Value gradient = graph.state({.role = Role::gradient, .name = parameter.name, .type = parameter.type});
  ParameterUpdate update{parameter.name,
                         weight,
                         gradient * step.factor,
                         setting(offsetof(Pace, rate)) * step.share,
                         setting(offsetof(Pace, weight_decay)),
                         step.number - setting(offsetof(Pace, first_update))};
  const size_t first_state = graph.states().size();
  try {
    optimizer.rule(update);
  } catch (const InputError& error) {
    reject("the optimizer's rule for '{}': {}", parameter.name, error.what());
  }

  std::vector<Value> targets;
  std::vector<Value> values;
  const auto assign = [&](Value target, Value value, const std::string& name) {
    if (!graph.owns(value) || value.shape() != target.shape())
      reject("the optimizer's rule must leave '{}' a tensor of its shape, {}", name, to_string(target.shape()));
    // A state that is read as it lies might be written first.
    if (graph.info(graph.storage(value)).state >= 0) value = emit_formula({"copy", operand_at(0)}, {value}, name);
    targets.push_back(target);
    values.push_back(in_order(emit_cast(value, DType::f32, name), type_of(target).axes(), name));
  };
  assign(weight, update.weight, parameter.name);
  for (size_t index = first_state; index < graph.states().size(); ++index) {
    const State state = graph.states()[index];
    if (state.role == Role::optimizer)
      assign(graph.state(state), update.states[state.name.substr(parameter.name.size() + 1)], state.name);
  }
  if (targets.size() != update.states.size() + 1)
    reject("the optimizer's rule for '{}' must get each of its states from ParameterUpdate::state", parameter.name);
  targets.insert(targets.end(), values.begin(), values.end());
  targets.push_back(step.skip);
  emit_all(Assign(), targets, parameter.name);
}

}  // namespace snug
