#pragma once

#include "snug/runtime/exec/step_plan.h"
#include "snug/runtime/ir/op.h"

namespace snug {

/// (source) -> target: one end of a Transfer. The executor makes these calls; no graph holds one.
class Copy final : public Op {
 public:
  enum class End : uint8_t { start, done };

  Copy(End end, bool to_host) : end_(end), to_host_(to_host) {}

  std::string_view name() const override { return to_host_ ? "offload" : "fetch"; }
  std::vector<TensorType> infer(Types inputs) const override { return {inputs[0]}; }
  SNUG_KERNELS;

 private:
  End end_;
  bool to_host_;
};

/// The ends of transfers, in order. Those from the host come before a launch, and those to the host after it and before
/// its buffers retire, so that a fetch can take the room that another transfer has just left.
struct TransfersAround {
  using Ends = std::vector<std::pair<const Transfer*, Copy::End>>;
  Ends before;
  Ends after;
};

/// Throws for a transfer that does not lie inside the program.
std::vector<TransfersAround> transfers_by_launch(const Program& program);

/// The state that it carries, or the op that made its value.
std::string label_of(const Transfer& transfer);

}  // namespace snug
