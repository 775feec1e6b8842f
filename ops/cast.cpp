#include "snug/ops/cast.h"

#include "snug/ops/checks.h"
#include "snug/ops/ops.h"

namespace snug {

std::vector<TensorType> Cast::infer(Types inputs) const {
  const TensorType result{inputs[0].shape, dtype_};
  expect_float(result);
  return {result};
}

void Cast::gradient(Backprop& step) const {
  step.set(0, emit(Cast(step.input(0).dtype()), {step.gradient()}, step.scope()));
}

Value cast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  // Integers pass through FP32, so that an input of them is never taken for one that could be stored as FP16.
  if (dtype == DType::f16 && !type_of(x).is_float()) return cast(cast(x, DType::f32), dtype);
  Graph& graph = Graph::of(x);
  Value& known = graph.cached_cast(x);
  if (!known || known.dtype() != dtype) {
    const int state = graph.info(x).state;
    const bool parameter = state >= 0 && graph.states()[state].role == Role::parameter;
    known = emit(Cast(dtype), {x}, parameter ? graph.states()[state].name : "");
  }
  return known;
}

}  // namespace snug
