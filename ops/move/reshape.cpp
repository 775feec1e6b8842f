#include "snug/ops/move/reshape.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "snug/ops/checks.h"
#include "snug/ops/dense.h"
#include "snug/ops/move/concat.h"
#include "snug/ops/ops.h"
#include "snug/ops/transformer.h"
#include "snug/runtime/arithmetic.h"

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

// The order in which `shape` has the elements of `from` where they lie, if there is one. Axes that are joined or split
// must follow each other in memory.
std::optional<AxisOrder> order_of_view(const TensorType& from, const Shape& shape) {
  const Shape old_strides = from.strides();
  Shape strides(shape.size());
  int old_axis = from.rank();
  int64_t stride = 1;
  int64_t run = 1;  // the elements that go on at `stride`
  for (size_t axis = shape.size(); axis-- > 0;) {
    while (run % shape[axis] != 0) {
      if (from.shape[--old_axis] == 1) continue;
      if (run == 1) stride = old_strides[old_axis];
      if (old_strides[old_axis] != stride * run) return std::nullopt;
      run *= from.shape[old_axis];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    run /= shape[axis];
  }
  if (!shape.empty() && shape[0] == 1) strides[0] = from.elements();  // a lone sample stays the slowest
  return by_falling_stride(strides);
}

}  // namespace

void View::gradient(Backprop& step) const {
  step.set(0, emit(View(type_of(step.input(0))), {step.gradient()}, step.scope()));
}

// The input's axis is the one that spans the same memory. A part then holds whole steps of both.
std::optional<TileRecipe> View::tile(const Node& node, const AxisPart& part) const {
  const TensorType from = type_of(node.inputs[0]);
  const Shape strides = from.strides();
  const int64_t stride = result_.strides()[part.axis];
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (from.shape[axis] == 1 || strides[axis] * from.shape[axis] != stride * result_.shape[part.axis]) continue;
    const int64_t step = std::lcm(stride, strides[axis]);
    const int64_t first = part.stretch.first * stride / step * step;
    const int64_t elements = round_up(part.stretch.end() * stride, step) - first;
    return TileRecipe{std::make_shared<View>(with_extent(result_, part.axis, elements / stride)),
                      {{axis, {first / strides[axis], elements / strides[axis]}}},
                      Stretch{first / stride, elements / stride}};
  }
  return std::nullopt;
}

std::optional<TileRecipe> Alias::tile(const Node& /*node*/, const AxisPart& part) const {
  return TileRecipe{.inputs = {part}};
}

Value reshaped(Value x, const Shape& shape, const std::string& scope) {
  const TensorType from = type_of(x);
  if (from.shape == shape) return x;
  const std::optional<AxisOrder> order = order_of_view(from, shape);
  if (!order) return reshaped(in_order(x, row_major_order(from.rank()), scope), shape, scope);
  return emit(View(TensorType::ordered(shape, from.dtype, *order)), {x}, scope);
}

Value reshape(Value x, const Shape& shape) {
  return reshaped(x, checked("", "reshape", {x}, [&] { return resolved(x, shape); }));
}

void keep_samples_slowest(std::vector<Value>& inputs) {
  if (std::ranges::count(inputs, Samples::leading_axis, samples_of) == 0) return;
  for (Value& input : inputs) {
    const TensorType type = type_of(input);
    if (!type.order.empty() && type.order[0] != 0) input = in_order(input, standard_order(type.rank()));
  }
}

Value as_rows(Value x) {
  const Shape shape = x.shape();
  if (shape.size() == 1) return reshaped(x, {1, shape[0]});
  return shape.size() <= 3 ? x
                           : reshaped(x, {shape[0], element_count(shape) / (shape[0] * shape.back()), shape.back()});
}

Value permute(Value x, const std::vector<int>& axes) {
  const TensorType type = type_of(x);
  Shape shape;
  std::vector<int> places(type.rank(), -1);  // of the axes of `x` in the result
  checked("", "permute", {x}, [&] {
    for (const int axis : axes) {
      const int from = axis_index(type.shape, axis);
      if (from != 0 && shape.empty()) axis_within_sample(x, 0);
      places[from] = static_cast<int>(shape.size());
      shape.push_back(type.shape[from]);
    }
    if (shape.size() != places.size() || std::ranges::count(places, -1) > 0)
      reject("{} does not name each axis of {} once", to_string(Shape(axes.begin(), axes.end())),
             to_string(type.shape));
  });
  AxisOrder order = type.axes();
  for (int& axis : order) axis = places[axis];
  return emit(View(TensorType::ordered(shape, type.dtype, order)), {x});
}

Value transpose(Value x, int first, int second) {
  checked("", "transpose", {x}, [&] {
    first = axis_within_sample(x, first);
    second = axis_within_sample(x, second);
  });
  if (first == second) return x;
  AxisOrder axes = row_major_order(type_of(x).rank());
  std::swap(axes[first], axes[second]);
  return permute(x, axes);
}

Value roll(Value x, int64_t shift, int axis) {
  axis = checked("", "roll", {x}, [&] { return axis_within_sample(x, axis); });
  const int64_t extent = x.shape()[axis];
  const int64_t cut = (extent - shift % extent) % extent;
  return cut == 0 ? x : concat({slice(x, axis, cut, extent), slice(x, axis, 0, cut)}, axis);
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
