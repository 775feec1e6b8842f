#pragma once

#include <cmath>
#include <numbers>

#include "snug/ops/optimizer/groups.h"
#include "snug/ops/optimizer/state_writes.h"

// The ops that turn the batch's gradients into new weights.
namespace snug {

/// (updates so far) -> (the schedule's share of every full rate, this update's number from 1). They are worked out on
/// the device, which alone knows if steps were skipped.
class LearningRate final : public Op {
 public:
  struct Rule {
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

    constexpr void write(int64_t updates, float& share_out, float& number_out) const {
      share_out = static_cast<float>(share(updates));
      number_out = static_cast<float>(updates + 1);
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

/// The last inputs of the ops that update weights.
struct UpdateScalars {
  static constexpr size_t kCount = 5;

  const Pace* paces;
  const int64_t* updates;
  const float* share;   // the schedule's
  const float* factor;  // for the gradients
  const int32_t* skip;

  static UpdateScalars of(const Call& call);
  constexpr Pace pace(int row) const {
    Pace scheduled = paces[row];
    scheduled.rate *= *share;
    return scheduled;
  }
};

struct SgdRule {
  bool nesterov = false;
  Pace pace;

  constexpr SgdRule at(const UpdateScalars& step, int row) const { return {nesterov, step.pace(row)}; }
  constexpr void apply(float& weight, float& velocity, float& /*unused*/, float gradient) const {
    gradient += pace.weight_decay * weight;
    velocity = pace.momentum * velocity + gradient;
    weight -= pace.rate * (nesterov ? gradient + pace.momentum * velocity : velocity);
  }
};

struct AdamRule {
  bool decoupled = true;
  Pace pace;
  float gradient_decay = 0;
  float mean_correction = 1;
  float root_correction = 1;

  constexpr AdamRule at(const UpdateScalars& step, int row) const {
    Pace own = step.pace(row);
    const float number = fmaxf(1, static_cast<float>(*step.updates + 1) - own.first_update);
    const auto bias = [&](float gain) { return -expm1f(number * log1pf(-gain)); };
    const float coupled_decay = decoupled ? 0 : own.weight_decay;
    own.weight_decay -= coupled_decay;
    return {decoupled, own, coupled_decay, 1 / bias(own.momentum), 1 / sqrtf(bias(own.square_gain))};
  }
  constexpr void apply(float& weight, float& mean, float& square, float gradient) const {
    gradient += gradient_decay * weight;
    // An infinite square would stay for good. The step hardly depends on a spike's height, so it is cut to one whose
    // square is finite.
    constexpr float kLargest = 1e19F;
    gradient = gradient > kLargest ? kLargest : gradient < -kLargest ? -kLargest : gradient;
    mean += pace.momentum * (gradient - mean);
    square = (square - pace.square_gain * square) + pace.square_gain * gradient * gradient;
    weight -= pace.rate *
              (pace.weight_decay * weight + mean_correction * mean / (sqrtf(square) * root_correction + pace.epsilon));
  }
};

/// (n weights, n of each moment, 16-bit copies, n gradients, UpdateScalars) -> weights, moments, copies
class Update final : public Op {
 public:
  /// One parameter as the kernels see it. A moment that the rule does not keep is null.
  struct Parameter {
    float* weights;
    float* first_moment;
    float* second_moment;
    const float* gradients;
    int64_t elements;
    int row;
    DType copy_dtype = DType::f16;
    uint16_t* copy = nullptr;
  };

  /// `rows` has each parameter's row of the PaceTable.
  Update(const Optimizer& optimizer, std::vector<int> rows);

  /// What each moment's state appends to its parameter's name. State files hold these names.
  const std::vector<std::string>& moment_suffixes() const { return suffixes_; }

  std::string_view name() const override { return name_; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.writes_state = true}; }
  SNUG_KERNELS;

  /// By parameter: where among the copies its new value goes too. That spares reading it again, perhaps from the host.
  std::vector<std::optional<AssignNarrowed::Place>> copies;

 private:
  std::vector<Parameter> parameters(const Call& call) const;

  std::string name_;
  std::variant<SgdRule, AdamRule> rule_;
  std::vector<std::string> suffixes_;
  std::vector<int> rows_;
};

/// What the state of a weight's moving average appends to its name.
inline constexpr std::string_view kAverageSuffix = ".ema";

/// (n averages, n weights, updates, skip) -> the averages. The first update copies the weights, as timm's does.
class Average final : public Op {
 public:
  struct Pair {
    float* average;
    const float* weights;
    int64_t elements;
  };

  struct Rule {
    float gain;
    const int64_t* updates;
    const int32_t* skip;

    constexpr float operator()(float average, float weight) const {
      return *updates == 0 ? weight : average + gain * (weight - average);
    }
  };

  explicit Average(double decay) : gain_(static_cast<float>(1 - decay)) {}

  std::string_view name() const override { return "moving_average"; }
  std::vector<TensorType> infer(Types inputs) const override {
    return {inputs.begin(), inputs.begin() + std::ssize(inputs) / 2 - 1};
  }
  Traits traits() const override { return {.writes_state = true}; }
  SNUG_KERNELS;

 private:
  static std::vector<Pair> pairs(const Call& call);
  Rule rule(const Call& call) const {
    return {gain_, call.inputs.end()[-2].as<int64_t>(), call.inputs.back().as<int32_t>()};
  }

  float gain_;
};

}  // namespace snug
