#pragma once

#include "snug/runtime/ir/op.h"

namespace snug {

class Cast final : public Op {
 public:
  explicit Cast(DType dtype) : dtype_(dtype) {}

  std::string_view name() const override { return "cast"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.linearity = Linearity::all_inputs, .moves = true}; }
  void gradient(Backprop& step) const override;
  SNUG_KERNELS;

 private:
  DType dtype_;
};

}  // namespace snug
