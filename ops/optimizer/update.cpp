#include "snug/ops/optimizer/update.h"

#include <set>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

void check_amount(const std::string& what, double value) {
  if (!(value >= 0) || !std::isfinite(static_cast<float>(value))) {
    reject("the {} must be a number that is 0 or more, not {}", what, value);
  }
}

void check_schedule(const Schedule& schedule) {
  if (schedule.warmup_steps < 0) reject("the warm-up cannot be negative");
  const bool drops = schedule.kind == Schedule::Kind::step;
  if (schedule.kind != Schedule::Kind::constant && schedule.steps < 1) {
    reject("a {} schedule needs at least 1 step, not {}", drops ? "step" : "cosine", schedule.steps);
  }
  if (drops) check_amount("schedule's factor", schedule.factor);
}

void check_groups(const std::vector<ParameterGroup>& groups) {
  std::set<std::string> seen;
  for (const auto& [prefix, lr, weight_decay] : groups) {
    check_amount("learning rate of '" + prefix + "'", lr.value_or(0));
    check_amount("weight decay of '" + prefix + "'", weight_decay.value_or(0));
    if (!seen.insert(prefix.ends_with('.') ? prefix : prefix + '.').second) {
      reject("two parameter groups have the prefix '{}'", prefix);
    }
  }
}

void check_own(const Sgd& sgd) {
  check_amount("momentum", sgd.momentum);
  if (sgd.nesterov && sgd.momentum == 0) reject("Nesterov's method needs a momentum above 0");
}

void check_own(const AdamW& adam) {
  for (const double beta : {adam.beta1, adam.beta2}) {
    if (!(beta >= 0 && beta < 1)) reject("a beta must be at least 0 and below 1, not {}", beta);
  }
  check_amount("epsilon", adam.epsilon);
  if (static_cast<float>(adam.epsilon) == 0) reject("the epsilon must be above 0, or a gradient of 0 gives NaN");
}

}  // namespace

void check_optimizer(const Optimizer& optimizer) {
  const auto check = [](const auto& settings) {
    check_amount("learning rate", settings.lr);
    check_amount("weight decay", settings.weight_decay);
    check_amount("norm to clip at", settings.clip);
    check_schedule(settings.schedule);
    check_groups(settings.groups);
    check_own(settings);
  };
  try {
    std::visit(check, optimizer);
  } catch (const InputError& error) {
    reject("{}: {}", Update(optimizer, {}).name(), error.what());
  }
}

std::vector<TensorType> MeasureGradients::infer(Types /*inputs*/) const {
  std::vector<TensorType> outputs{TensorType{}, {{}, DType::i32}};
  if (gives_norm_) outputs.emplace_back();
  return outputs;
}

Bytes MeasureGradients::workspace(Types inputs, const DeviceProfile& /*device*/) const {
  int64_t runs = 0;
  for (const TensorType& gradient : inputs.first(inputs.size() - 2)) runs += ceil_div(gradient.elements(), kRun);
  return runs * Bytes{sizeof(double)};
}

MeasureGradients::Verdict MeasureGradients::verdict(const Call& call) const {
  const std::span scalars = std::span(call.inputs).last(2);
  return {clip_,
          scalars[0].as<float>(),
          scalars[1].as<float>(),
          call.outputs[0].as<float>(),
          call.outputs[1].as<int32_t>(),
          gives_norm_ ? call.outputs[2].as<float>() : nullptr};
}

Update::Scalars Update::Scalars::of(const Call& call) {
  const std::span in = std::span(call.inputs).last(4);
  return {in[0].as<int64_t>(), in[1].as<float>(), in[2].as<float>(), in[3].as<int32_t>()};
}

Update::Update(const Optimizer& optimizer, std::vector<Pace> paces) : paces_(std::move(paces)) {
  if (const auto* sgd = std::get_if<Sgd>(&optimizer)) {
    rule_ = SgdRule{static_cast<float>(sgd->momentum), sgd->nesterov};
  } else {
    const auto& adam = std::get<AdamW>(optimizer);
    rule_ = AdamWRule{static_cast<float>(1 - adam.beta1), static_cast<float>(1 - adam.beta2),
                      static_cast<float>(adam.epsilon)};
  }
}

std::vector<std::string> Update::moment_suffixes() const {
  const auto* sgd = std::get_if<SgdRule>(&rule_);
  if (!sgd) return {".exp_avg", ".exp_avg_sq"};
  if (sgd->momentum != 0) return {".momentum"};
  return {};
}

std::vector<TensorType> Update::infer(Types inputs) const {
  const Types states = inputs.first(paces_.size() * (1 + moment_suffixes().size()));
  return {states.begin(), states.end()};
}

std::vector<Update::Parameter> Update::parameters(const Call& call) const {
  const size_t count = paces_.size();
  const auto state = [&](size_t index) {
    return index < call.outputs.size() ? call.outputs[index].as<float>() : nullptr;
  };
  std::vector<Parameter> result(count);
  for (size_t p = 0; p < count; ++p) {
    const Tensor& gradient = call.inputs[call.outputs.size() + p];
    result[p] = {state(p), state(count + p), state(2 * count + p), gradient.as<float>(), gradient.elements(),
                 paces_[p]};
  }
  return result;
}

}  // namespace snug
