#pragma once

#include <cmath>
#include <numbers>

#include "snug/ops/optimizer.h"
#include "snug/runtime/op.h"

namespace snug {

/// (updates so far) -> the learning rate. It is worked out on the device, which alone knows if steps were skipped.
class LearningRate final : public Op {
 public:
  explicit LearningRate(const Sgd& sgd) : sgd_(sgd) {}

  static constexpr float at(const Sgd& sgd, int64_t updates) {
    const Schedule& schedule = sgd.schedule;
    const auto share = [](int64_t part, int64_t whole) {
      return part >= whole ? 1 : static_cast<double>(part) / static_cast<double>(whole);
    };
    if (updates < schedule.warmup_steps) return static_cast<float>(sgd.lr * share(updates + 1, schedule.warmup_steps));
    if (schedule.kind == Schedule::Kind::constant) return static_cast<float>(sgd.lr);
    const double progress = share(updates - schedule.warmup_steps, schedule.steps - schedule.warmup_steps);
    // In FP32, whose cosine needs no stack on a GPU; the half-angle form stays accurate near the end.
    const float root = sinf(static_cast<float>((1 - progress) * std::numbers::pi / 2));
    return static_cast<float>(sgd.lr) * root * root;
  }

  std::string_view name() const override { return "learning_rate"; }
  std::vector<TensorType> infer(Types /*inputs*/) const override { return {TensorType{}}; }
  SNUG_KERNELS;

 private:
  Sgd sgd_;
};

/// (n weights, [n velocities], n gradients, rate, loss scale, skip) -> (n weights, [n velocities])
class SgdUpdate final : public Op {
 public:
  struct Rule {
    float momentum = 0;
    float weight_decay = 0;

    constexpr void apply(float& weight, float& velocity, float gradient, float rate) const {
      velocity = momentum * velocity + (gradient + weight_decay * weight);
      weight -= rate * velocity;
    }
  };

  /// Throws InputError for settings that make no sense.
  explicit SgdUpdate(const Sgd& sgd);

  bool has_velocity() const { return rule_.momentum != 0; }

  std::string_view name() const override { return "sgd"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.writes_state = true}; }
  SNUG_KERNELS;

 private:
  size_t parameter_count(size_t inputs) const { return (inputs - 3) / (has_velocity() ? 3 : 2); }

  Rule rule_;
};

}  // namespace snug
