#include "snug/import/tensor/tensor.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/reduce/batch_sums.h"

namespace snug::pt2 {
namespace {

// Unlike `whole_batch` it leaves the padding as copies of a real sample, with which a model's arithmetic stays finite.
Value with_samples(Value x, Samples samples) {
  TensorType type = type_of(x);
  if (!type.is_float()) type.dtype = DType::f32;
  return emit_formula({.name = std::string(samples == Samples::none ? kWholeBatch : "own_samples"),
                       .value = operand_at(0),
                       .traits = {.samples = samples},
                       .result = type},
                      {x});
}

}  // namespace

Tensor batch_size_times(double factor, Kind kind) {
  const Scalar size = leaf({.kind = Primitive::batch_samples}) * factor;
  return holding(
      emit_formula({.name = "batch_size", .value = size, .result = TensorType()}, {Tracing::graph().piece_info()}), {},
      {}, kind);
}

Tensor real_part(int64_t extent) {
  const int64_t for_each_sample = extent / Tracing::graph().settings.samples;
  return batch_size_times(static_cast<double>(for_each_sample), Kind::integer);
}

Tensor with_padding(const Tensor& x, int axis, double filler) {
  return where(iota(x.shape[axis], axis, x.rank()) < real_part(x.shape[axis]), x, filled({}, filler, x.kind));
}

Tensor take_clamped(const Tensor& x, int axis, const Tensor& places) {
  const auto last = static_cast<double>(x.shape[axis] - 1);
  const Formula clamped = [=](const Scalars& a) { return minimum(maximum(a[0], 0), last); };
  return take(x, axis, map("clamp", Kind::integer, {places}, clamped));
}

Tensor concat_real_parts(const std::vector<Tensor>& parts, int axis) {
  Tensor all = concat(parts, axis);
  if (parts.size() == 1) return all;
  const Tensor own = iota(all.shape[axis]);
  Tensor places = own;
  int64_t before = 0;
  for (const Tensor& part : parts) {
    if (before > 0)
      places = where(own < real_part(before), places,
                     own - real_part(before) + filled({}, static_cast<double>(before), Kind::integer));
    before += part.shape[axis];
  }
  return take_clamped(all, axis, places);
}

Tensor without_batch(Tensor x) {
  const BatchAxis batch = x.batch;
  if (!batch || (!x.per_sample() && x.held[batch.axis] == 1)) {
    x.batch = {};
    return x;
  }
  x = spread(dense(on_device(x), batch.axis));
  Tensor whole{x.own(), x.held, x.kind, {}, with_samples(stored(x), Samples::none)};
  for (Shape* extents : {&whole.shape, &whole.held}) extents->insert(extents->begin(), batch.samples);
  const int64_t inner = x.own()[batch.axis] / batch.outer;
  std::vector<Tensor> runs;
  runs.reserve(batch.outer);
  for (int64_t run = 0; run < batch.outer; ++run) {
    const Tensor by_sample = move_axis(slice(whole, batch.axis + 1, run * inner, inner), 0, batch.axis);
    runs.push_back(flatten(by_sample, batch.axis, batch.axis + 1));
  }
  return concat_real_parts(runs, batch.axis);
}

Tensor with_batch(const Tensor& x, int axis, int64_t samples) {
  if (x.held[axis] == 1) return placed(x, {axis, 1, samples});
  if (x.numbers) return x;
  // A product's gradient would not ignore a padded row that later turned into NaN, as one of 0 / 0 does.
  const Tensor is_real = iota(x.shape[axis], axis, x.rank()) < real_part(x.shape[axis]);
  Tensor result = x.kind == Kind::real ? where(is_real, x, detach(slice(x, axis, 0, 1))) : x;
  if (x.shape[axis] != samples) return result;
  result = move_axis(result, axis, 0);
  result.value = with_samples(stored(result), Samples::leading_axis);
  result.held[0] = 1;
  result.batch = {0, 1, samples};
  return move_axis(result, 0, axis);
}

}  // namespace snug::pt2
