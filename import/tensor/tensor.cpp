#include "snug/import/tensor/tensor.h"

#include <algorithm>
#include <numeric>

#include "snug/ops/checks.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/ops.h"
#include "snug/ops/reduce/batch_sums.h"
#include "snug/runtime/ir/limits.h"

namespace snug::pt2 {
namespace {

thread_local Graph* traced_graph = nullptr;

void check_constant_size(const Shape& shape) {
  double elements = 1;
  for (const int64_t extent : shape) elements *= static_cast<double>(extent);
  if (elements > kMostConstantElements) reject("a constant of {} has more than 2^26 elements", to_string(shape));
}

bool repeats_along(const std::vector<double>& numbers, const Shape& held, size_t axis) {
  const int64_t inner = held_strides(held)[axis];
  for (auto block = numbers.begin(); block != numbers.end(); block += inner * held[axis]) {
    if (!std::equal(block + inner, block + inner * held[axis], block)) return false;
  }
  return true;
}

// PyTorch's chains of views mostly end where they began, and the passes look at the op right before a value.
Value viewed(Value value, const Shape& shape) {
  const Value view = reshaped(value, shape);
  for (Value earlier = view; made_by<View>(earlier);) {
    earlier = Graph::of(earlier).producer(earlier)->inputs[0];
    if (type_of(earlier) == type_of(view)) return earlier;
  }
  return view;
}

Value repeated(Value value, const Shape& shape, bool for_each_sample) {
  if (for_each_sample) value = whole(value, "expand");
  const Traits traits{.samples = for_each_sample ? std::optional(Samples::leading_axis) : std::nullopt,
                      .linearity = Linearity::all_inputs,
                      .moves = true,
                      .fits_half = true};
  const bool keeps_order = samples_of(value) == Samples::leading_axis;
  const TensorType result =
      keeps_order ? TensorType::ordered(shape, value.dtype(), type_of(value).axes()) : TensorType{shape, value.dtype()};
  return emit_formula({.name = "expand", .value = operand_at(0), .traits = traits, .result = result}, {value});
}

}  // namespace

Shape Tensor::own() const {
  Shape extents = shape;
  if (batch) extents[batch.axis] /= batch.samples;
  return extents;
}

bool Tensor::per_sample() const { return value && samples_of(value) == Samples::leading_axis; }

int Tensor::axis(int64_t index) const {
  const int64_t axes = std::max(rank(), 1);
  if (index < -axes || index >= axes) reject("{} has no axis {}", to_string(shape), index);
  return static_cast<int>((index + axes) % axes);
}

int64_t Tensor::extent(int64_t index) const { return shape.empty() ? 1 : shape[axis(index)]; }

Tracing::Tracing(Graph* graph) { traced_graph = graph; }

Tracing::~Tracing() { traced_graph = nullptr; }

Graph& Tracing::graph() {
  if (!traced_graph) reject("it is not constant");
  return *traced_graph;
}

void refuse_mixing() { throw MixesSamples("it mixes the batch's samples, or treats them by their place in it"); }

Shape held_strides(const Shape& held) {
  Shape strides(held.size());
  int64_t stride = 1;
  for (size_t axis = held.size(); axis-- > 0; stride *= held[axis]) strides[axis] = held[axis] == 1 ? 0 : stride;
  return strides;
}

std::vector<double> strided(const std::vector<double>& numbers, const Shape& shape, const Shape& strides,
                            int64_t offset) {
  check_constant_size(shape);
  std::vector<double> result(element_count(shape));
  Shape point(shape.size());
  for (double& element : result) {
    element = numbers[offset];
    for (size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++point[axis] < shape[axis]) break;
      offset -= strides[axis] * std::exchange(point[axis], 0);
    }
  }
  return result;
}

Tensor constant(const Shape& shape, std::vector<double> numbers, Kind kind) {
  if (numbers.empty()) return filled(shape, 0, kind);
  Shape held = shape;
  for (size_t axis = 0; axis < held.size(); ++axis) {
    if (held[axis] == 1 || !repeats_along(numbers, held, axis)) continue;
    const Shape strides = held_strides(held);
    held[axis] = 1;
    numbers = strided(numbers, held, strides);
  }
  return {shape, held, kind, {}, {}, std::make_shared<const std::vector<double>>(std::move(numbers))};
}

Tensor filled(const Shape& shape, double number, Kind kind) {
  return {shape, Shape(shape.size(), 1), kind, {}, {}, std::make_shared<const std::vector<double>>(1, number)};
}

void check_places(int64_t extent) {
  if (extent > kMostClasses) reject("it computes places among {}, and the limit is 2^24", extent);
}

Tensor iota(int64_t count, int axis, int rank) {
  check_places(count);
  Shape shape(std::max(rank, axis + 1), 1);
  shape[axis] = count;
  std::vector<double> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0.0);
  return constant(shape, std::move(numbers), Kind::integer);
}

Tensor holding(Value value, const Shape& shape, BatchAxis batch, Kind kind) {
  Tensor x{shape, {}, kind, batch, value};
  if (batch && (batch.axis >= x.rank() || shape[batch.axis] % (batch.outer * batch.samples) != 0)) refuse_mixing();
  x.held = x.own();
  return with_value(x, value);
}

Tensor with_value(Tensor like, Value value) {
  like.value = value;
  like.numbers = nullptr;
  if (like.per_sample() && !like.batch) refuse_mixing();
  if (element_count(like.held) * (like.per_sample() ? value.shape()[0] : 1) != element_count(value.shape()))
    reject("its result of {} does not fit the file's {}", to_string(value.shape()), to_string(like.shape));
  return like;
}

Tensor widened(Tensor x, const Shape& held) {
  if (x.held == held) return x;
  if (x.numbers && element_count(held) <= kMostConstantElements) {
    x.numbers = std::make_shared<const std::vector<double>>(strided(*x.numbers, held, held_strides(x.held)));
    x.held = held;
    return x;
  }
  Tensor wide = x;
  wide.held = held;
  const int keep = x.batch && held[x.batch.axis] > 1 ? x.batch.axis : -1;
  const Value narrow = stored(x, usual_shape(x, keep));
  Shape shape = usual_shape(wide);
  if (x.per_sample()) shape.insert(shape.begin(), narrow.shape()[0]);
  return with_value(wide, repeated(narrow, shape, false));
}

Tensor dense(const Tensor& x, int axis) {
  Shape held = x.held;
  if (axis < x.rank()) held[axis] = x.own()[axis];
  return widened(x, held);
}

Tensor on_device(const Tensor& x) { return x.numbers ? with_value(x, stored(x)) : x; }

Tensor spread(Tensor x) {
  if (!x.batch || x.per_sample()) return x;
  Shape shape = usual_shape(x);
  shape.insert(shape.begin(), Tracing::graph().settings.samples);
  return with_value(x, repeated(stored(x), shape, true));
}

Tensor placed(Tensor x, BatchAxis batch) {
  if (!batch || x.batch == batch) return x;
  if (x.batch && (x.per_sample() || x.held[x.batch.axis] > 1)) refuse_mixing();
  const int64_t extent = x.shape.at(batch.axis);
  if (extent % (batch.outer * batch.samples) != 0) refuse_mixing();
  x.batch = {};
  if (x.held[batch.axis] == 1 || batch.samples == 1) {
    x.batch = batch;
    return x;
  }
  if (!x.numbers) refuse_mixing();
  // A constant may repeat with each sample, as the windows' masks do.
  Tensor split = unflatten(x, batch.axis, {batch.outer, batch.samples, extent / batch.outer / batch.samples});
  const Tensor compact = constant(split.held, *split.numbers);
  split.held = compact.held;
  split.numbers = compact.numbers;
  if (split.held[batch.axis + 1] > 1) refuse_mixing();
  split.batch = {batch.axis + 1, 1, batch.samples};
  return reshape(split, x.shape);
}

BatchAxis line_up(std::vector<Tensor>& tensors) {
  const auto firmness = [](const Tensor& x) {
    return !x.batch ? 0 : x.per_sample() ? 3 : x.held[x.batch.axis] > 1 ? 2 : 1;
  };
  const Tensor lead = *std::ranges::max_element(tensors, {}, firmness);
  for (Tensor& x : tensors) {
    if (!lead.batch || (x.shape[lead.batch.axis] == 1 && !x.batch)) continue;
    if (x.shape[lead.batch.axis] != lead.shape[lead.batch.axis]) refuse_mixing();
    x = placed(x, lead.batch);
  }
  return lead.batch;
}

Value stored(const Tensor& x, Shape shape) {
  if (element_count(shape) != element_count(x.held)) reject("{} does not fit {}", to_string(x.shape), to_string(shape));
  if (x.numbers)
    return Tracing::graph().root().constant(shape, std::vector<float>(x.numbers->begin(), x.numbers->end()));
  if (x.per_sample()) shape.insert(shape.begin(), x.value.shape()[0]);
  return viewed(x.value, shape);
}

Shape usual_shape(const Tensor& x, int keep) {
  Shape shape = x.held;
  if (x.batch && x.batch.axis != keep && shape[x.batch.axis] == 1) shape.erase(shape.begin() + x.batch.axis);
  return shape;
}

int stored_axis(const Tensor& x, int axis) {
  const bool dropped = x.batch && x.batch.axis < axis && x.held[x.batch.axis] == 1;
  return axis - dropped + x.per_sample();
}

Value shared_value(const Tensor& x) {
  if (x.batch) reject("its weight of {} depends on the batch's samples", to_string(x.shape));
  return whole(stored(x.is_number() && x.held != x.shape ? dense(x) : dense(on_device(x)), x.shape), "a weight");
}

}  // namespace snug::pt2
