#include "snug/ops/reduce/reduce.h"

#include <algorithm>

#include "snug/ops/checks.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/ops.h"
#include "snug/ops/reduce/batch_sums.h"

namespace snug {
namespace {

// Splits the chosen axes into runs that are adjacent in memory, the fastest first, so the samples' axis comes last.
std::vector<std::vector<int>> adjacent_runs(const std::vector<bool>& chosen) {
  std::vector<std::vector<int>> runs;
  bool open = false;
  for (const int axis : storage_order(static_cast<int>(chosen.size()))) {
    if (chosen[axis] && !open) runs.emplace_back();
    if (chosen[axis]) runs.back().push_back(axis);
    open = chosen[axis];
  }
  std::reverse(runs.begin(), runs.end());
  return runs;
}

Value reduce_keeping_rank(Value x, const std::vector<bool>& chosen, bool mean, DType dtype) {
  for (const std::vector<int>& run : adjacent_runs(chosen)) {
    Shape shape = x.shape();
    Axis axis = axis_of(shape, run, samples_of(x) == Samples::leading_axis);
    axis.mean = mean;
    for (const int reduced : run) shape[reduced] = 1;
    Graph& graph = Graph::of(x);
    x = emit(Reduce(axis, {shape, dtype}), {x, graph.piece_info()});
    if (graph.differentiating && mean && axis.per_sample) x = emit(Rescale(false, "mean"), {x, graph.piece_info()});
  }
  return x;
}

Value reduce(Value x, const std::vector<int>& axes, bool mean, bool keep_axes) {
  const std::string_view name = mean ? "mean" : "sum";
  const Shape shape = x.shape();
  std::vector<bool> chosen(shape.size(), axes.empty());
  for (const int axis : axes) chosen[checked("", name, {x}, [&] { return axis_index(shape, axis); })] = true;
  Shape kept;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!chosen[axis] || keep_axes) kept.push_back(chosen[axis] ? 1 : shape[axis]);
  }
  const Value floats = type_of(x).is_float() ? x : cast(x, DType::f32);
  return reshape(cast(reduce_keeping_rank(floats, chosen, mean, DType::f32), DType::f32), kept);
}

}  // namespace

int64_t Reduce::slices(const Axis& axis) {
  constexpr int64_t kPartialSums = 1 << 16;
  return std::clamp<int64_t>(std::min(axis.extent / 2048, kPartialSums / (axis.outer * axis.inner)), 1, 1024);
}

std::vector<TensorType> Reduce::infer(Types inputs) const {
  expect_float(inputs[0]);
  return {result_};
}

Traits Reduce::traits() const {
  return {.samples = axis_.per_sample ? std::optional(Samples::summed) : std::nullopt,
          .linearity = Linearity::all_inputs};
}

void Reduce::gradient(Backprop& step) const {
  step.set(0, emit(Repeat(axis_, type_of(step.input(0)), Repeat::Padding::zeros), {step.gradient(), step.piece_info()},
                   step.scope()));
}

Bytes Reduce::workspace(Types /*inputs*/, const DeviceProfile& device) const {
  return device.gpu && slices(axis_) > 1 ? slices(axis_) * result_.elements() * size_of(DType::f32) : 0;
}

Traits Repeat::traits() const {
  if (axis_.per_sample) return {.samples = Samples::leading_axis, .moves = true};
  return {.linearity = Linearity::all_inputs, .moves = true};
}

void Repeat::gradient(Backprop& step) const {
  step.set(0, emit(Reduce(axis_, type_of(step.input(0))), {step.gradient(), step.piece_info()}, step.scope()));
}

Value expand(Value x, const Shape& shape, bool leading_axis_is_samples) {
  Shape grown = x.shape();
  std::vector<bool> chosen(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) chosen[axis] = grown[axis] != shape[axis];
  for (const std::vector<int>& run : adjacent_runs(chosen)) {
    for (const int axis : run) grown[axis] = shape[axis];
    const Repeat repeat(axis_of(grown, run, leading_axis_is_samples), {grown, x.dtype()}, Repeat::Padding::filled);
    x = emit(repeat, {x, Graph::of(x).piece_info()});
  }
  return x;
}

Value sum(Value x, const std::vector<int>& axes, bool keep_axes) { return reduce(x, axes, false, keep_axes); }

Value mean(Value x, const std::vector<int>& axes, bool keep_axes) { return reduce(x, axes, true, keep_axes); }

Value global_avg_pool2d(Value x) {
  checked("", "global_avg_pool2d", {x}, [&] { expect_image(type_of(x)); });
  return reduce_keeping_rank(x, {false, false, true, true}, true, x.dtype());
}

}  // namespace snug
