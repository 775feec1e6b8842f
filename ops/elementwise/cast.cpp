#include "snug/ops/elementwise/cast.h"

#include "snug/ops/checks.h"
#include "snug/ops/ops.h"

namespace snug {

std::vector<TensorType> Cast::infer(Types inputs) const {
  const TensorType result{inputs[0].shape, dtype_};
  if (!result.is_float()) reject("gives only fp32, fp16 or bf16, not {}", to_string(dtype_));
  return {result};
}

void Cast::gradient(Backprop& step) const {
  step.set(0, emit(Cast(step.input(0).dtype()), {step.gradient()}, step.scope()));
}

Value cast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  // Only FP32 is narrowed. So an input of integers is never taken for one that could be stored in 16 bits, and no
  // kernel meets both FP16 and BF16.
  if (is_half(dtype) && x.dtype() != DType::f32) return cast(cast(x, DType::f32), dtype);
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
