#pragma once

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

}  // namespace snug
