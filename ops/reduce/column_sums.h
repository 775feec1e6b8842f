#pragma once

#include "snug/runtime/ir/op.h"

namespace snug {

/// dy -> its sum over the rows in FP32, which is a bias's gradient. The padding's gradient is zero and needs no care.
class ColumnSums final : public Op {
 public:
  /// Each has one more output than the last.
  enum class Form : uint8_t {
    plain,
    through_gelu,   // (dy, x) -> (the sums of dx, dx)
    remaking_gelu,  // and gelu(x), for half of what a pass of its own would move
  };

  explicit ColumnSums(Form form = Form::plain) : form(form) {}

  std::string_view name() const override { return form == Form::plain ? "bias_gradient" : "gelu_and_bias_gradient"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override;
  Bytes workspace(Types inputs, const DeviceProfile& device) const override;
  SNUG_KERNELS;

  const Form form;
};

}  // namespace snug
