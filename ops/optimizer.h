#pragma once

#include <cstdint>
#include <variant>

namespace snug {

/// How the learning rate moves with the number of updates. A step that overflowed is not an update.
struct Schedule {
  enum class Kind : uint8_t { constant, cosine };
  Kind kind = Kind::constant;
  int64_t steps = 0;         // where the cosine reaches 0
  int64_t warmup_steps = 0;  // in which the rate first rises linearly to its full value

  static Schedule cosine(int64_t steps, int64_t warmup_steps = 0) { return {Kind::cosine, steps, warmup_steps}; }
};

/// Stochastic gradient descent by PyTorch's formula, with decay on every parameter.
struct Sgd {
  double lr = 0.01;
  double momentum = 0;
  double weight_decay = 0;
  Schedule schedule;
};

using Optimizer = std::variant<Sgd>;

}  // namespace snug
