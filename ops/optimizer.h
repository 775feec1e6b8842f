#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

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

/// Other settings for a scope or a parameter, named as in `PlanOptions::freeze`. A parameter belongs to the group with
/// the longest prefix that matches it, and takes from the optimizer what that group leaves unset. The schedule scales
/// every group's rate.
struct ParameterGroup {
  std::string prefix;
  std::optional<double> lr;
  std::optional<double> weight_decay;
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
};

using Optimizer = std::variant<Sgd, AdamW>;

}  // namespace snug
