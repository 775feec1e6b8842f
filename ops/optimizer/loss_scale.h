#pragma once

#include "snug/ops/optimizer/groups.h"
#include "snug/runtime/ir/op.h"
#include "snug/runtime/ir/state.h"

namespace snug {

/// The least loss scale. A step that overflows even here cannot be saved by scaling.
inline constexpr float kMinLossScale = 0x1p-14F;

/// The control states that outlast a step. State files hold them under these names.
inline constexpr const char* kLossScale = "loss scale";
inline constexpr const char* kGoodSteps = "good steps";
inline constexpr const char* kUpdates = "updates";

/// (loss scale, good steps, updates, report, loss, paces, the schedule's share, skip, the gradients' scaled norm,
/// [the loss's parts]) -> the first four
class FinishStep final : public Op {
 public:
  struct Operands {
    float* scale;
    int64_t* good_steps;
    int64_t* updates;
    StepReport* report;
    const float* loss;
    const Pace* paces;
    const float* share;
    const int32_t* skip;
    const float* scaled_norm;
    const float* parts;
    int64_t part_count;
    float* reported_parts;

    static Operands of(const Call& call) {
      const auto& in = call.inputs;
      const int64_t parts = in.size() > 9 ? in[9].elements() : 0;
      return {in[0].as<float>(),
              in[1].as<int64_t>(),
              in[2].as<int64_t>(),
              in[3].as<StepReport>(),
              in[4].as<float>(),
              in[5].as<Pace>(),
              in[6].as<float>(),
              in[7].as<int32_t>(),
              in[8].as<float>(),
              in.back().as<float>(),
              parts,
              in[3].as<float>() + sizeof(StepReport) / sizeof(float)};
    }

    /// The scale halves on an overflow, and doubles after a run of steps with none.
    constexpr void finish(bool scaling) const {
      constexpr int64_t kGrowthSteps = 500;
      constexpr float kMaxLossScale = 0x1p24F;
      *report = {*loss, *scale, paces->rate * *share, *skip, *scaled_norm / *scale};
      for (int64_t i = 0; i < part_count; ++i) reported_parts[i] = parts[i];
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
