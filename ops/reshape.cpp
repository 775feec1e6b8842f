#include "snug/ops/reshape.h"

#include "snug/ops/checks.h"
#include "snug/ops/ops.h"

namespace snug {

void View::gradient(Backprop& step) const {
  step.set(0, emit(View(step.input(0).shape()), {step.gradient()}, step.scope()));
}

std::vector<TensorType> Transpose::infer(Types inputs) const {
  expect_float(inputs[0]);
  return {{shape_, inputs[0].dtype}};
}

void Transpose::gradient(Backprop& step) const {
  step.set(0, emit(Transpose(columns_, rows_, step.input(0).shape()), {step.gradient()}, step.scope()));
}

Value reshape(Value x, const Shape& shape) {
  const Shape from = x.shape();
  if (from == shape) return x;
  if (type_of(x).permuted()) {
    x = emit(Transpose(from[2] * from[3], from[1], {from[0], from[1], from[2] * from[3]}), {x});
  }
  if (TensorType{shape}.permuted()) return emit(Transpose(shape[1], shape[2] * shape[3], shape), {x});
  return emit(View(shape), {x});
}

Value flatten(Value x) {
  const Shape shape = x.shape();
  if (shape.empty()) reject_op("", "flatten", {x}, "needs a leading axis, not a scalar");
  return reshape(x, {shape[0], element_count(shape) / shape[0]});
}

}  // namespace snug
