#include "snug/ops/sgd.h"

#include "snug/runtime/fail.h"

namespace snug {

SgdUpdate::SgdUpdate(const Sgd& sgd) : rule_{static_cast<float>(sgd.momentum), static_cast<float>(sgd.weight_decay)} {
  const auto check = [](const char* name, double value) {
    if (!(value >= 0) || !std::isfinite(static_cast<float>(value))) {
      reject("sgd: the {} must be a number that is 0 or more, not {}", name, value);
    }
  };
  check("learning rate", sgd.lr);
  check("momentum", sgd.momentum);
  check("weight decay", sgd.weight_decay);
  if (sgd.schedule.warmup_steps < 0) reject("sgd: the warm-up cannot be negative");
  if (sgd.schedule.kind == Schedule::Kind::cosine && sgd.schedule.steps < 1) {
    reject("sgd: a cosine schedule needs at least 1 step, not {}", sgd.schedule.steps);
  }
}

std::vector<TensorType> SgdUpdate::infer(Types inputs) const {
  const Types states = inputs.first(parameter_count(inputs.size()) * (has_velocity() ? 2 : 1));
  return {states.begin(), states.end()};
}

}  // namespace snug
