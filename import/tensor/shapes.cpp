#include <algorithm>
#include <span>

#include "snug/import/tensor/tensor.h"
#include "snug/ops/checks.h"
#include "snug/ops/dense.h"
#include "snug/ops/move/reshape.h"
#include "snug/runtime/arithmetic.h"

namespace snug::pt2 {
namespace {

// The samples keep their place in row-major order, which must then lie within one axis.
BatchAxis batch_after_reshape(const Tensor& x, const Shape& shape) {
  const int64_t samples = x.batch.samples;
  const int64_t before = element_count({x.shape.begin(), x.shape.begin() + x.batch.axis}) * x.batch.outer;
  std::vector<BatchAxis> places;
  int64_t earlier = 1;
  for (int axis = 0; axis < std::ssize(shape) && before % earlier == 0; earlier *= shape[axis++]) {
    if (shape[axis] % (before / earlier * samples) == 0) places.push_back({axis, before / earlier, samples});
  }
  // Only a batch of one has a choice. It takes an axis of its own if there is one, and avoids the features.
  const auto fitness = [&](const BatchAxis& place) {
    return std::pair(shape[place.axis] == samples, place.axis == x.batch.axis && place.axis + 1 < std::ssize(shape));
  };
  return places.empty() ? BatchAxis() : *std::ranges::max_element(places, {}, fitness);
}

// A slice of a view, as a view of a slice, if that is one. So the thirds of a packed projection stay recognisable.
Value slice_behind_view(Value view, int axis, int64_t start, int64_t count) {
  const Value source = [&] {
    Value earlier = view;
    while (made_by<View>(earlier)) earlier = Graph::of(earlier).producer(earlier)->inputs[0];
    return earlier;
  }();
  const TensorType from = type_of(source);
  const TensorType type = type_of(view);
  const int64_t stride = type.strides()[axis];
  for (int other = samples_of(source) == Samples::leading_axis; other < from.rank() && source != view; ++other) {
    const int64_t unit = from.strides()[other];
    if (stride % unit != 0 || unit * from.shape[other] != stride * type.shape[axis]) continue;
    Shape shape = type.shape;
    shape[axis] = count;
    const Value part = snug::slice(source, other, start * (stride / unit), (start + count) * (stride / unit));
    const TensorType result = TensorType::ordered(shape, type.dtype, type.axes());
    return type_of(part) == result ? part : emit(View(result), {part});
  }
  return snug::slice(view, axis, start, start + count);
}

Tensor every_nth(Tensor x, int axis, int64_t start, int64_t count, int64_t step) {
  const int64_t lacking = std::max<int64_t>(0, start + count * step - x.shape[axis]);
  const int64_t shift = start >= lacking ? lacking : 0;
  if (shift < lacking) x = pad_axis(x, axis, 0, lacking);
  return select(unflatten(slice(x, axis, start - shift, count * step), axis, {count, step}), axis + 1, shift);
}

Tensor concat_constants(Tensor result, const std::vector<Tensor>& parts, int axis) {
  if (element_count(result.held) > kMostConstantElements)
    reject("a constant of {} is too large", to_string(result.shape));
  const int64_t lines = element_count({result.held.begin(), result.held.begin() + axis});
  std::vector<double> numbers;
  for (int64_t line = 0; line < lines; ++line) {
    for (const Tensor& part : parts) {
      const int64_t length = std::ssize(*part.numbers) / lines;
      numbers.insert(numbers.end(), part.numbers->begin() + line * length, part.numbers->begin() + (line + 1) * length);
    }
  }
  const Tensor compact = constant(result.held, std::move(numbers));
  result.held = compact.held;
  result.numbers = compact.numbers;
  return result;
}

// Gives the parts one batch axis. Joined along it, each is some whole runs of the samples.
BatchAxis line_up_parts(std::vector<Tensor>& parts, int axis) {
  const Tensor lead = *std::ranges::max_element(parts, {}, [](const Tensor& x) { return x.per_sample() + !!x.batch; });
  BatchAxis batch = lead.batch;
  if (!batch) return batch;
  const int64_t run = lead.shape[batch.axis] / batch.outer;
  if (batch.axis == axis) batch.outer = 0;
  for (Tensor& part : parts) {
    if (part.shape[batch.axis] % run != 0) refuse_mixing();
    part = placed(part, {batch.axis, part.shape[batch.axis] / run, batch.samples});
    if (batch.axis == axis) batch.outer += part.batch.outer;
  }
  return batch;
}

}  // namespace

Tensor reshape(Tensor x, const Shape& shape) {
  if (x.shape == shape) return x;
  if (element_count(shape) != element_count(x.shape) || std::ranges::any_of(shape, [](int64_t n) { return n < 0; }))
    reject("{} does not fit {}", to_string(x.shape), to_string(shape));
  if (element_count(shape) == 0) return filled(shape, 0, x.kind);
  Tensor result{shape, Shape(shape.size(), 1), x.kind, x.batch ? batch_after_reshape(x, shape) : BatchAxis()};
  if (x.batch && !result.batch) {
    if (x.per_sample() || x.held[x.batch.axis] > 1) refuse_mixing();
    x.batch = {};
  }
  // Axes that are joined or split still only repeat if all of them did.
  const Shape from = x.own();
  const Shape to = result.own();
  Shape held = x.held;
  for (size_t i = 0, j = 0; i < from.size() && j < to.size();) {
    if (from[i] == 1 || to[j] == 1) {
      ++(from[i] == 1 ? i : j);
      continue;
    }
    const size_t first_i = i;
    const size_t first_j = j;
    for (int64_t left = from[i++], right = to[j++]; left != right;) left < right ? left *= from[i++] : right *= to[j++];
    if (std::all_of(&held[first_i], held.data() + i, [](int64_t extent) { return extent == 1; })) continue;
    std::copy(&from[first_i], from.data() + i, &held[first_i]);
    std::copy(&to[first_j], to.data() + j, &result.held[first_j]);
  }
  x = widened(x, held);
  result.value = x.value;
  result.numbers = x.numbers;
  return result;
}

Tensor unsqueeze(const Tensor& x, int axis) {
  if (axis < 0 || axis > x.rank()) reject("{} has no axis {}", to_string(x.shape), axis);
  Tensor result = x;
  for (Shape* extents : {&result.shape, &result.held}) extents->insert(extents->begin() + axis, 1);
  if (x.batch && x.batch.axis >= axis) ++result.batch.axis;
  return result;
}

Tensor squeeze(const Tensor& x, int axis) {
  if (axis >= x.rank() || x.shape[axis] != 1) return x;
  Tensor result = x;
  for (Shape* extents : {&result.shape, &result.held}) extents->erase(extents->begin() + axis);
  if (x.batch.axis == axis) return reshape(x, result.shape);
  if (x.batch.axis > axis) --result.batch.axis;
  return result;
}

Tensor with_rank(const Tensor& x, int rank) { return x.rank() < rank ? with_rank(unsqueeze(x, 0), rank) : x; }

Tensor flatten(const Tensor& x, int first, int last) {
  if (first < 0 || last >= x.rank() || first > last + 1)
    reject("{} has no axes {} to {}", to_string(x.shape), first, last);
  if (first > last) return unsqueeze(x, first);
  Shape shape = x.shape;
  shape[first] = element_count({shape.begin() + first, shape.begin() + last + 1});
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  return reshape(x, shape);
}

Tensor unflatten(const Tensor& x, int axis, const Shape& extents) {
  if (axis >= x.rank()) reject("{} has no axis {}", to_string(x.shape), axis);
  Shape shape = x.shape;
  shape.insert(shape.erase(shape.begin() + axis), extents.begin(), extents.end());
  return reshape(x, shape);
}

Tensor expand(Tensor x, const Shape& shape) {
  x = with_rank(x, static_cast<int>(shape.size()));
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.rank() > std::ssize(shape) || (x.shape[axis] != 1 && x.shape[axis] != shape[axis]))
      reject("{} does not broadcast to {}", to_string(x.shape), to_string(shape));
  }
  if (x.batch && x.shape[x.batch.axis] != shape[x.batch.axis]) refuse_mixing();
  x.shape = shape;
  return x;
}

Tensor permute(Tensor x, const std::vector<int>& axes) {
  if (std::ssize(axes) != x.rank() || !std::ranges::is_permutation(axes, axes_from(0, x.rank())))
    reject("the axes do not fit {}", to_string(x.shape));
  Tensor result = x;
  Shape strides;
  std::vector<int> moved;  // the axes that hold something
  for (int place = 0; place < x.rank(); ++place) {
    const int axis = axes[place];
    result.shape[place] = x.shape[axis];
    result.held[place] = x.held[axis];
    strides.push_back(held_strides(x.held)[axis]);
    if (axis == x.batch.axis) result.batch.axis = place;
    if (x.held[axis] > 1) moved.push_back(axis);
  }
  if (std::ranges::is_sorted(moved)) return result;
  if (x.numbers) {
    result.numbers = std::make_shared<const std::vector<double>>(strided(*x.numbers, result.held, strides));
    return result;
  }
  std::vector<int> order(x.per_sample() ? 1 : 0);
  for (const int axis : axes) {
    if (axis != x.batch.axis || x.held[axis] > 1) order.push_back(stored_axis(x, axis));
  }
  return with_value(result, snug::permute(stored(x), order));
}

Tensor move_axis(const Tensor& x, int from, int to) {
  if (from == to) return x;
  if (std::min(from, to) < 0 || std::max(from, to) >= x.rank()) reject("{} has too few axes", to_string(x.shape));
  std::vector<int> axes = axes_from(0, x.rank());
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + to, from);
  return permute(x, axes);
}

Tensor transpose(const Tensor& x, int first, int second) {
  std::vector<int> axes = axes_from(0, x.rank());
  if (x.axis(first) != x.axis(second)) std::swap(axes[x.axis(first)], axes[x.axis(second)]);
  return permute(x, axes);
}

Tensor slice(Tensor x, int axis, int64_t start, int64_t count, int64_t step) {
  if (axis < 0 || axis >= x.rank() || start < 0 || count < 0 || step < 1 ||
      (count > 0 && (start >= x.shape[axis] || count - 1 > (x.shape[axis] - 1 - start) / step)))
    reject("{} places from {} are not a part of axis {} of {}", count, start, axis, to_string(x.shape));
  if (count == x.shape[axis]) return x;
  Tensor result = x;
  result.shape[axis] = count;
  if (count == 0) return filled(result.shape, 0, x.kind);
  if (step > 1 && count > 1 && (x.held[axis] > 1 || x.batch.axis == axis))
    return every_nth(x, axis, start, count, step);
  if (x.batch.axis == axis) {
    const int64_t run = x.shape[axis] / x.batch.outer;
    const bool whole_runs = start % run == 0 && count % run == 0;
    if (!whole_runs && (x.per_sample() || x.held[axis] > 1)) refuse_mixing();
    result.batch = whole_runs ? BatchAxis{axis, count / run, x.batch.samples} : BatchAxis();
    start /= x.batch.samples;
    count /= x.batch.samples;
  }
  if (x.held[axis] == 1) return result;
  result.held[axis] = count;
  if (!x.numbers) return with_value(result, slice_behind_view(stored(x), stored_axis(x, axis), start, count));
  const Shape strides = held_strides(x.held);
  const Tensor compact = constant(result.held, strided(*x.numbers, result.held, strides, start * strides[axis]));
  result.held = compact.held;
  result.numbers = compact.numbers;
  return result;
}

Tensor concat(std::vector<Tensor> parts, int axis) {
  std::erase_if(parts, [](const Tensor& part) { return element_count(part.shape) == 0; });
  if (parts.empty()) reject("it has nothing to join");
  if (parts.size() == 1) return parts[0];
  Tensor result{parts[0].shape, Shape(parts[0].rank(), 1), Kind::boolean};
  int64_t extent = 0;
  for (const Tensor& part : parts) {
    if (part.rank() == result.rank() && axis < part.rank()) result.shape[axis] = part.shape[axis];
    if (part.shape != result.shape || axis >= part.rank())
      reject("{} and {} differ in more than axis {}", to_string(parts[0].shape), to_string(part.shape), axis);
    extent += part.shape[axis];
    result.kind = std::max(result.kind, part.kind);
  }
  result.shape[axis] = extent;
  result.batch = line_up_parts(parts, axis);
  for (const Tensor& part : parts)
    std::ranges::transform(result.held, part.held, result.held.begin(), std::ranges::max);
  const bool constants = std::ranges::all_of(parts, [](const Tensor& part) { return !!part.numbers; });
  const bool per_sample = std::ranges::any_of(parts, &Tensor::per_sample);
  for (Tensor& part : parts) {
    result.held[axis] = part.own()[axis];
    part = widened(constants ? part : on_device(part), result.held);
  }
  result.held[axis] = result.own()[axis];
  if (constants) return concat_constants(result, parts, axis);

  // Weights and constants take the type of the activations that they join.
  const Tensor& lead = *std::ranges::max_element(parts, {}, &Tensor::per_sample);
  const DType usual = lead.value.dtype();
  const bool alike = std::ranges::all_of(parts, [&](const Tensor& part) { return part.value.dtype() == usual; });
  std::vector<Value> values;
  for (Tensor& part : parts) {
    const bool narrows = is_half(usual) && !part.per_sample() && part.kind == Kind::real;
    if (!alike && (narrows || part.value.dtype() == DType::i32))
      part.value = cast(part.value, narrows ? usual : DType::f32);
    if (per_sample) part = spread(part);
    values.push_back(stored(part, usual_shape(part, axis)));
  }
  return with_value(result, snug::concat(values, stored_axis(parts[0], axis)));
}

Tensor stack(std::vector<Tensor> parts, int axis) {
  for (Tensor& part : parts) part = unsqueeze(part, axis);
  return concat(std::move(parts), axis);
}

Tensor rotated(const Tensor& x, int axis, int64_t cut) {
  return concat({slice(x, axis, cut, x.extent(axis) - cut), slice(x, axis, 0, cut)}, axis);
}

// From the fewest slices: one for each step that a window spans, for each of its places, or for each window.
Tensor windows_along(const Tensor& x, int axis, int64_t size, int64_t step, int64_t dilation) {
  constexpr int64_t kMostSlices = 4096;
  if (size < 1 || step < 1 || size > x.extent(axis)) reject("its window does not fit {}", to_string(x.shape));
  const int64_t count = (x.extent(axis) - (size - 1) * dilation - 1) / step + 1;
  const int64_t spanned = dilation == 1 && step > 1 && step <= size ? ceil_div(size, step) : INT64_MAX;
  const int64_t slices = std::min({spanned, size, count});
  if (slices > kMostSlices) reject("it has more than {} windows of more than that size", kMostSlices);
  std::vector<Tensor> parts;
  if (slices == spanned) {
    const int64_t steps = count + spanned - 1;
    const Tensor by_step = unflatten(pad_axis(x, axis, 0, steps * step - x.extent(axis)), axis, {steps, step});
    for (int64_t i = 0; i < slices; ++i) parts.push_back(slice(by_step, axis, i, count));
    return move_axis(slice(concat(parts, axis + 1), axis + 1, 0, size), axis + 1, x.rank());
  }
  for (int64_t i = 0; i < slices; ++i)
    parts.push_back(size < count ? slice(x, axis, i * dilation, count, step)
                                 : slice(x, axis, i * step, size, dilation));
  return size < count ? stack(parts, x.rank()) : move_axis(stack(parts, axis), axis + 1, x.rank());
}

Tensor pad_axis(Tensor x, int axis, int64_t before, int64_t after, double value) {
  const int64_t start = std::max<int64_t>(0, -before);
  x = slice(x, axis, start, x.extent(axis) - start + std::min<int64_t>(0, after));
  const auto border = [&](int64_t extent) {
    Shape shape = x.shape;
    shape[axis] = std::max<int64_t>(0, extent);
    return filled(shape, value, x.kind);
  };
  return concat({border(before), x, border(after)}, axis);
}

}  // namespace snug::pt2
