#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "snug/runtime/ir/value.h"

namespace snug {

/// How the learning rate moves with the number of updates. A step that overflowed is not an update.
struct Schedule {
  enum class Kind : uint8_t { constant, cosine, step };
  Kind kind = Kind::constant;
  int64_t steps = 0;         // where the cosine reaches 0, or how far apart the drops are; the warm-up counts
  int64_t warmup_steps = 0;  // in which the rate first rises linearly to its full value
  double factor = 0.1;       // what each drop multiplies the rate by

  static Schedule cosine(int64_t steps, int64_t warmup_steps = 0) { return {Kind::cosine, steps, warmup_steps}; }
  static Schedule step(int64_t every_steps, double factor = 0.1, int64_t warmup_steps = 0) {
    return {Kind::step, every_steps, warmup_steps, factor};
  }
};

/// Other settings for some parameters. A parameter takes each setting from the first of these that gives it: the group
/// that names it, the patterns that match it from the last to the first, the one longest prefix that it lies under, and
/// the optimizer. The schedule scales every group's rate.
struct ParameterGroup {
  /// A scope, a parameter, or a pattern such as "*.bias". Beside `names` it is only what the group is called.
  std::string prefix;
  std::optional<double> lr;
  std::optional<double> weight_decay;
  std::vector<std::string> names;  // of which the model may lack some
  std::optional<double> momentum;  // SGD's, or Adam's first beta
  std::optional<double> beta2;
  std::optional<double> epsilon;
};

/// Stochastic gradient descent by PyTorch's formula, with decay on every parameter.
struct Sgd {
  double lr = 0.01;
  double momentum = 0;
  double weight_decay = 0;
  Schedule schedule;
  bool nesterov = false;
  /// The whole batch's gradients are scaled down together to at most this norm. 0 leaves them as they are.
  double clip = 0;
  std::vector<ParameterGroup> groups;
};

/// Adam with decoupled weight decay, by PyTorch's formula. `clip` and `groups` are as in Sgd.
struct AdamW {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;
  Schedule schedule;
  double clip = 0;
  std::vector<ParameterGroup> groups;
  /// Keeps each moment of a parameter with 4,096 elements or more in a byte, scaled in blocks of 256.
  bool eight_bit = false;
};

/// Adam as PyTorch has it, whose decay is added to the gradient.
struct Adam {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  Schedule schedule;
  double clip = 0;
  std::vector<ParameterGroup> groups;
};

/// One parameter's update, as a CustomOptimizer's rule sees it. The rule assigns to `weight` and to its states.
struct ParameterUpdate {
  std::string name;
  Value weight;
  Value gradient;  // over the whole batch, and clipped
  // These three are scalars.
  Value lr;  // the group's, times the schedule
  Value weight_decay;
  Value step;  // from 1
  std::map<std::string, Value> states;

  /// A tensor that lasts from step to step, is saved with the training state, and starts as zeros. By default it has
  /// the weight's shape.
  Value& state(const std::string& suffix, const std::optional<Shape>& shape = {});
};

/// An optimizer of your own, written with the ops that models are. It runs in the arena, in FP32.
struct CustomOptimizer {
  std::function<void(ParameterUpdate&)> rule;
  double lr = 1e-3;
  double weight_decay = 0;
  Schedule schedule;
  double clip = 0;
  std::vector<ParameterGroup> groups;
};

using Optimizer = std::variant<Sgd, AdamW, Adam, CustomOptimizer>;

}  // namespace snug
