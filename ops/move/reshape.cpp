#include "snug/ops/move/reshape.h"

#include <algorithm>

#include "snug/ops/axis.h"
#include "snug/ops/checks.h"
#include "snug/ops/move/concat.h"
#include "snug/ops/ops.h"
#include "snug/ops/transformer.h"

namespace snug {
namespace {

// Works out an extent of -1.
Shape resolved(Value x, const Shape& asked) {
  const Shape from = x.shape();
  const int64_t elements = element_count(from);
  Shape shape = asked;
  const auto open = std::find(shape.begin(), shape.end(), -1);
  if (open != shape.end()) *open = 1;
  int64_t rest = elements;
  for (const int64_t extent : shape) rest = extent >= 1 && rest % extent == 0 ? rest / extent : 0;
  if (rest == 0 || (rest > 1 && open == shape.end())) reject("{} does not fit {}", to_string(from), to_string(asked));
  if (open != shape.end()) *open = rest;
  if (samples_of(x) == Samples::leading_axis && (shape.empty() || shape[0] != from[0])) {
    reject("{} must keep the samples' axis of {}", to_string(asked), to_string(from));
  }
  return shape;
}

}  // namespace

void View::gradient(Backprop& step) const {
  step.set(0, emit(View(step.input(0).shape()), {step.gradient()}, step.scope()));
}

std::vector<TensorType> Transpose::infer(Types inputs) const {
  expect_float(inputs[0]);
  return {{shape_, inputs[0].dtype}};
}

void Transpose::gradient(Backprop& step) const {
  step.set(0, emit(Transpose(swap.inverse(), step.input(0).shape()), {step.gradient()}, step.scope()));
}

// It is a view, unless channels-last storage makes it move elements.
Value reshape(Value x, const Shape& shape) {
  const Shape from = x.shape();
  const Shape to = checked("", "reshape", {x}, [&] { return resolved(x, shape); });
  if (from == to) return x;
  if (!type_of(x).is_float() && (type_of(x).permuted() || TensorType{to}.permuted())) x = cast(x, DType::f32);
  if (type_of(x).permuted()) {
    x = emit(Transpose({from[2] * from[3], from[1]}, {from[0], from[1], from[2] * from[3]}), {x});
  }
  if (TensorType{to}.permuted()) return emit(Transpose({to[1], to[2] * to[3]}, to), {x});
  return emit(View(to), {x});
}

Value transpose(Value x, int first, int second) {
  Shape shape = x.shape();
  checked("", "transpose", {x}, [&] {
    first = axis_within_sample(x, first);
    second = axis_within_sample(x, second);
  });
  if (first == second) return x;
  Axis slow = axis_of(shape, {first});
  Axis fast = axis_of(shape, {second});
  if (std::pair(slow.inner * slow.extent, slow.inner) < std::pair(fast.inner * fast.extent, fast.inner))
    std::swap(slow, fast);
  std::swap(shape[first], shape[second]);
  const Transpose::Swap swap{slow.extent, fast.extent, slow.inner / (fast.extent * fast.inner), fast.inner};
  return emit(Transpose(swap, shape), {type_of(x).is_float() ? x : cast(x, DType::f32)});
}

Value slice(Value x, int axis, int64_t start, int64_t end) {
  const Shape shape = x.shape();
  const Stretch stretch = checked("", "slice", {x}, [&] {
    axis = axis_within_sample(x, axis);
    const int64_t first = start < 0 ? start + shape[axis] : start;
    const int64_t last = end < 0 ? end + shape[axis] : end;
    if (first < 0 || first >= last || last > shape[axis]) {
      reject("{} to {} is not a part of axis {} of {}", start, end, axis, to_string(shape));
    }
    return Stretch{first, last - first};
  });
  return stretch.count == shape[axis] ? x : emit(Section(axis, stretch), {x});
}

Value detach(Value x) { return emit(Alias(samples_of(x)), {x}); }

Value flatten(Value x) {
  const Shape shape = x.shape();
  if (shape.empty()) reject_op("", "flatten", {x}, "needs a leading axis, not a scalar");
  return reshape(x, {shape[0], element_count(shape) / shape[0]});
}

}  // namespace snug
