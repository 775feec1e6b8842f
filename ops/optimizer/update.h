#pragma once

#include <cmath>
#include <numbers>

#include "snug/ops/optimizer.h"
#include "snug/runtime/ir/op.h"

// The ops that turn the batch's gradients into new weights.
namespace snug {

/// Throws InputError for settings that make no sense.
void check_optimizer(const Optimizer& optimizer);

/// (updates so far) -> (the schedule's share of every full rate, the optimizer's rate). They are worked out on the
/// device, which alone knows if steps were skipped.
class LearningRate final : public Op {
 public:
  struct Rule {
    double lr = 0;
    Schedule schedule;

    /// Taylor's series, for up to a right angle. The library's sine and power need a stack on a GPU.
    static constexpr double sine(double angle) {
      double series = 1;
      for (int power = 17; power > 1; power -= 2) series = 1 - series * angle * angle / (power * (power - 1));
      return angle * series;
    }

    constexpr double share(int64_t updates) const {
      const auto ratio = [](int64_t part, int64_t whole) {
        return part >= whole ? 1 : static_cast<double>(part) / static_cast<double>(whole);
      };
      double result = ratio(updates + 1, schedule.warmup_steps);
      if (schedule.kind == Schedule::Kind::step) {
        double power = schedule.factor;
        for (int64_t drops = updates / schedule.steps; drops > 0; drops /= 2, power *= power) {
          if (drops % 2 == 1) result *= power;
        }
      } else if (schedule.kind == Schedule::Kind::cosine && updates >= schedule.warmup_steps) {
        const double progress = ratio(updates - schedule.warmup_steps, schedule.steps - schedule.warmup_steps);
        const double root = sine((1 - progress) * std::numbers::pi / 2);  // the half angle stays accurate near the end
        result = root * root;
      }
      return result;
    }

    constexpr void write(int64_t updates, float& share_out, float& rate_out) const {
      const double exact = share(updates);
      share_out = static_cast<float>(exact);
      rate_out = static_cast<float>(lr * exact);
    }
  };

  explicit LearningRate(const Rule& rule) : rule_(rule) {}

  std::string_view name() const override { return "learning_rate"; }
  std::vector<TensorType> infer(Types /*inputs*/) const override { return {TensorType{}, TensorType{}}; }
  SNUG_KERNELS;

 private:
  Rule rule_;
};

/// (n gradients, loss, loss scale) -> (the factor that unscales and clips them, skip: 1 if anything is not finite,
/// [their norm, with the scale in it])
class MeasureGradients final : public Op {
 public:
  /// Squares are summed in runs of this many elements, whose sums are then added in a fixed order.
  static constexpr int64_t kRun = 8192;

  struct Verdict {
    double clip;
    const float* loss;
    const float* scale;
    float* factor;
    int32_t* skip;
    float* scaled_norm;  // may be null

    /// No float's square overflows a double, so the sum is finite exactly if every gradient is.
    constexpr void give(double squares) const {
      const double norm = std::sqrt(squares) / *scale;
      const double limit = clip / (norm + 1e-6);
      *factor = static_cast<float>((clip > 0 && limit < 1 ? limit : 1) / *scale);
      *skip = std::isfinite(norm + *loss) ? 0 : 1;
      if (scaled_norm) *scaled_norm = static_cast<float>(std::sqrt(squares));
    }
  };

  explicit MeasureGradients(double clip, bool gives_norm = false) : clip_(clip), gives_norm_(gives_norm) {}

  std::string_view name() const override { return "measure_gradients"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Bytes workspace(Types inputs, const DeviceProfile& device) const override;
  SNUG_KERNELS;

 private:
  static std::span<const Tensor> gradients(const Call& call) {
    return std::span(call.inputs).first(call.inputs.size() - 2);
  }
  Verdict verdict(const Call& call) const;

  double clip_;
  bool gives_norm_;
};

/// What a parameter's group decides.
struct Pace {
  float rate = 0;
  float weight_decay = 0;
};

struct SgdRule {
  float momentum = 0;
  bool nesterov = false;

  constexpr SgdRule after(int64_t /*updates*/) const { return *this; }
  constexpr void apply(float& weight, float& velocity, float& /*unused*/, float gradient, Pace pace) const {
    gradient += pace.weight_decay * weight;
    velocity = momentum * velocity + gradient;
    weight -= pace.rate * (nesterov ? gradient + momentum * velocity : velocity);
  }
};

struct AdamWRule {
  // 1 - beta, which FP32 holds far better than beta.
  float mean_gain = 0;
  float square_gain = 0;
  float epsilon = 0;
  float mean_correction = 1;
  float root_correction = 1;

  constexpr AdamWRule after(int64_t updates) const {
    const auto bias = [&](float gain) { return -expm1f(static_cast<float>(updates + 1) * log1pf(-gain)); };
    return {mean_gain, square_gain, epsilon, 1 / bias(mean_gain), 1 / sqrtf(bias(square_gain))};
  }
  constexpr void apply(float& weight, float& mean, float& square, float gradient, Pace pace) const {
    // An infinite square would stay for good. The step hardly depends on a spike's height, so it is cut to one whose
    // square is finite.
    constexpr float kLargest = 1e19F;
    gradient = gradient > kLargest ? kLargest : gradient < -kLargest ? -kLargest : gradient;
    mean += mean_gain * (gradient - mean);
    square = (square - square_gain * square) + square_gain * gradient * gradient;
    weight -=
        pace.rate * (pace.weight_decay * weight + mean_correction * mean / (sqrtf(square) * root_correction + epsilon));
  }
};

/// (n weights, n of each moment, n gradients, updates, the schedule's share, gradient factor, skip) -> weights, moments
class Update final : public Op {
 public:
  /// One parameter as the kernels see it. A moment that the rule does not keep is null.
  struct Parameter {
    float* weights;
    float* first_moment;
    float* second_moment;
    const float* gradients;
    int64_t elements;
    Pace pace;
  };

  struct Scalars {
    const int64_t* updates;
    const float* share;
    const float* factor;
    const int32_t* skip;

    static Scalars of(const Call& call);
  };

  /// `paces` has an entry for each parameter.
  Update(const Optimizer& optimizer, std::vector<Pace> paces);

  /// What each moment's state appends to its parameter's name. State files hold these names.
  std::vector<std::string> moment_suffixes() const;

  std::string_view name() const override { return std::holds_alternative<SgdRule>(rule_) ? "sgd" : "adamw"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.writes_state = true}; }
  SNUG_KERNELS;

 private:
  std::vector<Parameter> parameters(const Call& call) const;

  std::variant<SgdRule, AdamWRule> rule_;
  std::vector<Pace> paces_;
};

}  // namespace snug
