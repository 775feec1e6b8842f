#include "snug/ops/elementwise/relu.h"

#include "snug/ops/checks.h"
#include "snug/ops/ops.h"
#include "snug/ops/reduce/batch_sums.h"

namespace snug {

std::vector<TensorType> Relu::infer(Types inputs) const {
  expect_float(inputs[0]);
  return {inputs[0]};
}

void Relu::gradient(Backprop& step) const {
  step.set(0, emit(ReluGradient(activation), {step.gradient(), step.output()}, step.scope()));
}

Value relu(Value x) { return emit(Relu(Activation::relu()), {whole(x, "relu")}); }

Value relu6(Value x) { return emit(Relu(Activation::relu(6)), {whole(x, "relu6")}); }

}  // namespace snug
