#pragma once

#include "snug/runtime/ir/loop_op.h"

namespace snug {

/// (x, cosines, sines) -> x with the first `features` of each token turned forwards, or for the gradient back.
class Rotary final : public LoopOp {
 public:
  explicit Rotary(int64_t features, bool back = false) : features_(features), back_(back) {}

  std::string_view name() const override { return back_ ? "rotary_gradient" : "rotary"; }
  std::vector<TensorType> infer(Types inputs) const override { return {inputs[0]}; }
  Traits traits() const override { return {.samples_apart = true, .any_float = true}; }
  void gradient(Backprop& step) const override;
  std::shared_ptr<const Loop> loop(Types inputs) const override;

 private:
  int64_t features_;
  bool back_;
};

}  // namespace snug
