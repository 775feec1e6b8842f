#pragma once

#include "snug/runtime/ir/op.h"
#include "snug/runtime/ir/state.h"

namespace snug {

/// The least loss scale. A step that overflows even here cannot be saved by scaling.
inline constexpr float kMinLossScale = 0x1p-14F;

/// The control states that outlast a step. State files hold them under these names.
inline constexpr const char* kLossScale = "loss scale";
inline constexpr const char* kGoodSteps = "good steps";
inline constexpr const char* kUpdates = "updates";

/// (loss scale, good steps, updates, report, loss, rate, skip) -> the first four
class FinishStep final : public Op {
 public:
  struct Operands {
    float* scale;
    int64_t* good_steps;
    int64_t* updates;
    StepReport* report;
    const float* loss;
    const float* rate;
    const int32_t* skip;

    static Operands of(const Call& call) {
      const auto& in = call.inputs;
      return {in[0].as<float>(), in[1].as<int64_t>(), in[2].as<int64_t>(), in[3].as<StepReport>(),
              in[4].as<float>(), in[5].as<float>(),   in[6].as<int32_t>()};
    }

    /// The scale halves on an overflow, and doubles after a run of steps with none.
    constexpr void finish(bool scaling) const {
      constexpr int64_t kGrowthSteps = 500;
      constexpr float kMaxLossScale = 0x1p24F;
      *report = {*loss, *scale, *rate, *skip};
      *updates += *skip ? 0 : 1;
      *good_steps = *skip ? 0 : *good_steps + 1;
      if (!scaling) return;
      if (*skip && *scale > kMinLossScale) *scale /= 2;
      if (!*skip && *good_steps % kGrowthSteps == 0 && *scale < kMaxLossScale) *scale *= 2;
    }
  };

  explicit FinishStep(bool scaling) : scaling_(scaling) {}

  std::string_view name() const override { return "finish_step"; }
  std::vector<TensorType> infer(Types inputs) const override { return {inputs.begin(), inputs.begin() + 4}; }
  Traits traits() const override { return {.writes_state = true}; }
  SNUG_KERNELS;

 private:
  bool scaling_;
};

}  // namespace snug
