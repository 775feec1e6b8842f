#include "snug/ops/move/concat.h"

#include <algorithm>

#include "snug/ops/axis.h"
#include "snug/ops/checks.h"
#include "snug/ops/dense.h"
#include "snug/ops/reduce/batch_sums.h"

namespace snug {
namespace {

TensorType with_extent(TensorType type, int axis, int64_t extent) {
  type.shape[axis] = extent;
  return type;
}

// The bytes from one position of the axis to the next.
Bytes pitch(const TensorType& type, int axis) {
  const std::vector<int> order = storage_order(type.rank());
  Bytes bytes = size_of(type.dtype);
  for (auto faster = order.rbegin(); *faster != axis; ++faster) bytes *= type.shape[*faster];
  return bytes;
}

// From a dense part into its stretch of `whole`.
RowCopy into_stretch(const Tensor& whole, int axis, Stretch stretch, const std::byte* part) {
  const Bytes step = pitch(whole, axis);
  const Bytes stride = step * whole.shape[axis];
  return {whole.data + stretch.first * step,
          part,
          whole.bytes() / stride,
          stretch.count * step,
          stride,
          stretch.count * step};
}

}  // namespace

std::vector<TensorType> Concat::infer(Types inputs) const { return {with_extent(inputs[0], axis, extent)}; }

void Concat::gradient(Backprop& step) const {
  for (int i = 0; i < std::ssize(stretches); ++i) {
    if (step.wants(i)) step.set(i, emit(Section(axis, stretches[i]), {step.gradient()}, step.scope()));
  }
}

std::vector<RowCopy> Concat::copies(const Call& call) const {
  std::vector<RowCopy> result;
  int64_t filled = 0;
  const auto fill = [&](int64_t end, const std::byte* part) {
    if (end > filled) result.push_back(into_stretch(call.outputs[0], axis, {filled, end - filled}, part));
    filled = end;
  };
  for (size_t i = 0; i < stretches.size(); ++i) {
    fill(stretches[i].first, nullptr);
    fill(stretches[i].end(), call.inputs[i].data);
  }
  fill(extent, nullptr);
  return result;
}

std::vector<TensorType> Section::infer(Types inputs) const { return {with_extent(inputs[0], axis, stretch.count)}; }

void Section::gradient(Backprop& step) const {
  step.set(0, emit(Concat(axis, step.input(0).shape()[axis], {stretch}), {step.gradient()}, step.scope()));
}

RowCopy Section::copy(const Call& call) const {
  const RowCopy back = into_stretch(call.inputs[0], axis, stretch, nullptr);
  return {call.outputs[0].data, back.target, back.rows, back.bytes, back.source_stride, back.target_stride};
}

Concat end_to_end(Types parts, int axis) {
  std::vector<Stretch> stretches;
  int64_t extent = 0;
  for (const TensorType& part : parts) extent = stretches.emplace_back(Stretch{extent, part.shape[axis]}).end();
  return {axis, extent, stretches};
}

Value concat(const std::vector<Value>& parts, int axis) {
  if (parts.empty()) reject("concat: needs at least 1 part");
  const TensorType first = type_of(parts[0]);
  DType dtype = first.dtype;
  checked("", "concat", parts, [&] {
    axis = axis_index(first.shape, axis);
    for (const Value part : parts) {
      const TensorType type = type_of(part);
      if (type.rank() != first.rank() || with_extent(type, axis, first.shape[axis]).shape != first.shape) {
        reject("{} and {} differ in more than axis {}", to_string(first.shape), to_string(type.shape), axis);
      }
      axis_within_sample(part, axis);
      if (type.dtype == first.dtype) continue;
      if (!type.is_float() || !first.is_float()) {
        reject("cannot join {} and {}", to_string(first.dtype), to_string(type.dtype));
      }
      dtype = DType::f32;
    }
  });
  if (parts.size() == 1) return parts[0];
  std::vector<Value> alike(parts.size());
  // The result is a piece's part of a sum only if all that it joins are.
  const bool sums = std::all_of(parts.begin(), parts.end(), [](Value v) { return samples_of(v) == Samples::summed; });
  std::transform(parts.begin(), parts.end(), alike.begin(),
                 [&](Value part) { return cast(sums ? part : whole(part, "concat"), dtype); });
  return emit(end_to_end(types_of(alike), axis), alike);
}

}  // namespace snug
