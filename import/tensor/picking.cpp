#include <algorithm>
#include <cmath>

#include "snug/import/tensor/tensor.h"
#include "snug/ops/checks.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/move/embedding.h"
#include "snug/ops/move/gather.h"
#include "snug/ops/ops.h"

namespace snug::pt2 {
namespace {

// Up to this many runs of constant indices are slices, which fuse with their neighbours.
constexpr size_t kMostRuns = 16;

void check_indices(const Tensor& index, int64_t extent) {
  if (index.kind != Kind::integer) reject("its indices are not integers");
  if (!index.numbers) return;
  for (const double place : *index.numbers) {
    if (!(place >= 0 && place < static_cast<double>(extent)))
      reject("the index {} is outside an axis of {}", place, extent);
  }
}

// Gives the axis, which holds the index's held elements, the index's own shape.
Tensor shaped_as_index(const Tensor& picked, int axis, const Tensor& index) {
  Tensor result = unflatten(picked, axis, index.held);
  Shape shape = result.shape;
  std::ranges::copy(index.shape, shape.begin() + axis);
  result = expand(result, shape);
  if (!index.batch) return result;
  return placed(result, {axis + index.batch.axis, index.batch.outer, index.batch.samples});
}

std::optional<Tensor> take_runs(const Tensor& x, int axis, const Tensor& index) {
  if (!index.numbers || (index.batch && (x.batch || index.held[index.batch.axis] > 1))) return {};
  const std::vector<double>& places = *index.numbers;
  std::vector<std::pair<int64_t, int64_t>> runs;
  for (size_t i = 0; i < places.size(); ++i) {
    if (i == 0 || places[i] != places[i - 1] + 1) runs.emplace_back(static_cast<int64_t>(places[i]), 0);
    if (runs.size() > kMostRuns) return {};
    ++runs.back().second;
  }
  std::vector<Tensor> parts;
  parts.reserve(runs.size());
  for (const auto& [start, count] : runs) parts.push_back(slice(x, axis, start, count));
  return shaped_as_index(concat(parts, axis), axis, index);
}

Tensor gather_constants(const Tensor& x, int axis, Tensor index) {
  const int64_t inner = element_count({x.held.begin() + axis + 1, x.held.end()});
  std::vector<double> numbers = *index.numbers;
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    const int64_t line = i / (inner * index.held[axis]);
    numbers[i] = (*x.numbers)[(line * x.held[axis] + static_cast<int64_t>(numbers[i])) * inner + i % inner];
  }
  const Tensor compact = constant(index.held, std::move(numbers));
  return {index.shape, compact.held, x.kind, index.batch, {}, compact.numbers};
}

// Makes the two alike in all but the axis, and in whether they have elements for each sample.
void pair_up(Tensor& x, Tensor& index, int axis) {
  if (x.rank() != index.rank() || axis >= x.rank())
    reject("{} and {} differ in rank", to_string(x.shape), to_string(index.shape));
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis) x = slice(x, other, 0, index.shape[other]);
  }
  if (x.batch.axis == axis || index.batch.axis == axis) refuse_mixing();
  const BatchAxis batch = x.per_sample() || !index.batch ? x.batch : index.batch;
  x = placed(x, batch);
  index = placed(index, batch);
  const bool constants = x.numbers && index.numbers;
  Shape held(x.rank());
  std::ranges::transform(x.held, index.held, held.begin(), std::ranges::max);
  const bool per_sample = x.per_sample() || index.per_sample();
  for (Tensor* one : {&x, &index}) {
    held[axis] = one->shape[axis];
    *one = widened(constants ? *one : on_device(*one), held);
    if (per_sample) *one = spread(*one);
  }
}

// As [before, the axis, after], which the op takes in row-major order.
Value around_axis(const Tensor& x, int axis) {
  const int64_t after = element_count({x.held.begin() + axis + 1, x.held.end()});
  const int64_t before = element_count(x.held) / x.held[axis] / after;
  if (before == 1) return stored(x, {x.held[axis], after});
  return after == 1 ? stored(x, {before, x.held[axis]}) : stored(x, {before, x.held[axis], after});
}

int axis_around(const Tensor& x, int axis) {
  return x.per_sample() + (element_count({x.held.begin(), x.held.begin() + axis}) > 1);
}

bool is_computed(Value index) {
  for (std::vector open{index}; !open.empty();) {
    const Node* maker = Graph::of(index).producer(open.back());
    open.pop_back();
    if (maker && !maker->op->traits().view && !maker->op->traits().moves) return true;
    if (maker) open.insert(open.end(), maker->inputs.begin(), maker->inputs.end());
  }
  return false;
}

Tensor with_alarm(const Tensor& picked, const Tensor& alarm) {
  if (alarm.numbers) return picked;
  Tensor result = picked + alarm;
  result.kind = picked.kind;
  return result;
}

}  // namespace

Tensor range_alarm(const Tensor& index, int64_t extent, std::optional<int64_t> ignored) {
  if (index.numbers || !is_computed(index.value)) return scalar(0);
  check_places(extent);
  return map("range_alarm", Kind::real, {index}, [=](const Scalars& x) {
    return where((x[0] >= 0) * (x[0] < extent) + equal(x[0], ignored.value_or(0)), 0, NAN);
  });
}

Tensor embedding(const Tensor& table, const Tensor& ids, int64_t padding, DType dtype) {
  if (table.rank() != 2) reject("the table {} is no matrix", to_string(table.shape));
  check_indices(ids, table.shape[0]);
  if (ids.numbers && std::ranges::count(*ids.numbers, padding) == 0) {
    if (const std::optional<Tensor> rows = take_runs(table, 0, ids)) return *rows;
  }
  Graph& graph = Tracing::graph();
  const Shape usual = usual_shape(ids);
  const Value places =
      as_integers(stored(ids, usual.empty() && ids.per_sample() ? usual : Shape{element_count(usual)}));
  graph.limit_labels(graph.storage(places), {.classes = table.shape[0]});
  Tensor result = unsqueeze(ids, ids.rank());
  result.shape.back() = result.held.back() = table.shape[1];
  result.kind = table.kind;
  result = with_value(result, emit(Embedding(dtype, padding), {cast(shared_value(table), DType::f32), places}));
  return with_alarm(result, range_alarm(unsqueeze(ids, ids.rank()), table.shape[0]));
}

Tensor take(const Tensor& x, int axis, const Tensor& index) {
  if (axis >= x.rank()) reject("{} has no axis {}", to_string(x.shape), axis);
  check_indices(index, x.shape[axis]);
  if (const std::optional<Tensor> parts = take_runs(x, axis, index)) return *parts;
  if (x.batch.axis == axis || (x.batch && index.batch)) refuse_mixing();
  Shape shape = x.shape;
  shape.insert(shape.erase(shape.begin() + axis), index.shape.begin(), index.shape.end());
  if (x.batch || (x.numbers && index.numbers)) {
    Shape along(x.rank(), 1);
    along[axis] = element_count(index.shape);
    Shape whole = x.shape;
    whole[axis] = along[axis];
    Tensor places = index;
    if (index.batch && index.held[index.batch.axis] == 1) places.batch = {};
    return reshape(gather(x, axis, expand(reshape(places, along), whole)), shape);
  }
  const Tensor table = move_axis(x, axis, 0);
  Tensor rows = embedding(flatten(table, 1, x.rank() - 1), index, -1, DType::f32);
  rows = unflatten(rows, index.rank(), {table.shape.begin() + 1, table.shape.end()});
  for (int before = 0; before < axis; ++before) rows = move_axis(rows, index.rank() + before, before);
  return rows;
}

Tensor gather(Tensor x, int axis, Tensor index) {
  check_indices(index, x.extent(axis));
  const Tensor alarm = range_alarm(index, x.extent(axis));
  pair_up(x, index, axis);
  if (x.numbers) return gather_constants(x, axis, index);
  const Value picked = gather_unwatched(around_axis(x, axis), axis_around(x, axis), around_axis(index, axis));
  index.kind = x.kind;
  return with_alarm(with_value(index, picked), alarm);
}

Tensor scatter_sum(const Tensor& values, int axis, const Tensor& index, int64_t extent) {
  check_places(extent);
  check_indices(index, extent);
  Tensor added = on_device(slice(values, axis, 0, index.extent(axis)));
  Tensor places = index;
  pair_up(added, places, axis);
  const Value where_to = snug::detach(cast(around_axis(places, axis), DType::f32));
  Shape shape = where_to.shape();
  const int along = axis_around(places, axis);
  shape[along] = extent;
  const Value sums =
      emit(Gather(axis_of({shape}, along), shape, true), {cast(around_axis(added, axis), DType::f32), where_to});
  added.shape[axis] = added.held[axis] = extent;
  // No check on the host covers these indices, so even an input's count as computed.
  return with_alarm(with_value(added, sums),
                    index.numbers ? scalar(0) : sum(range_alarm(index - scalar(0), extent), {axis}));
}

}  // namespace snug::pt2
