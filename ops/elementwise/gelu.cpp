#include "snug/ops/elementwise/gelu.h"

#include "snug/ops/checks.h"
#include "snug/ops/reduce/batch_sums.h"
#include "snug/ops/transformer.h"

namespace snug {

std::vector<TensorType> Gelu::infer(Types inputs) const {
  expect_float(inputs[0]);
  return {inputs[0]};
}

void Gelu::gradient(Backprop& step) const {
  step.set(0, emit(GeluGradient(), {step.gradient(), step.input(0)}, step.scope()));
}

Value gelu(Value x) { return emit(Gelu(), {whole(x, "gelu")}); }

}  // namespace snug
