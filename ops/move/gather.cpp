#include "snug/ops/move/gather.h"

#include <algorithm>
#include <cmath>

#include "snug/ops/checks.h"
#include "snug/ops/ops.h"
#include "snug/ops/reduce/batch_sums.h"
#include "snug/runtime/ir/limits.h"
#include "snug/runtime/ir/tile.h"

namespace snug {
namespace {

// Indices are FP32, like the result of any arithmetic on labels. An input of labels is checked as each batch arrives.
Value as_index(Value labels, const LabelRange& range, std::string_view name) {
  if (range.classes < 1 || range.classes > kMostClasses) {
    reject_op("", name, {labels},
              fmt::format("the axis must have 1 to {} places, not {}", kMostClasses, range.classes));
  }
  Graph::of(labels).limit_labels(labels, range, true);
  return detach(cast(whole(labels, name), DType::f32));
}

// Whether it is only integer inputs, moved about. The check of each batch covers those.
bool is_given(Value labels) {
  if (labels.dtype() == DType::i32) return true;
  const Node* node = Graph::of(labels).producer(labels);
  return node && (node->op->traits().view || node->op->traits().moves) && std::ranges::all_of(node->inputs, is_given);
}

// NaN where a computed index is out of range. No kernel can throw, but a step that is not finite changes no weight.
Value with_range_alarm(Value picked, Value labels, const Shape& shape, const LabelRange& range) {
  if (is_given(labels)) return picked;
  const ElementwiseOp alarm{.name = "index_out_of_range", .value = [](const Scalars& x) {
                              return where((x[0] >= 0) * (x[0] < x[1]) + equal(x[0], x[2]), 0, NAN);
                            }};
  return picked + alarm({reshape(detach(labels), shape), range.classes, range.ignored});
}

constexpr double kLineShareOfBandwidth = 1.0 / 16;  // each access takes a whole sector

// How many times a scatter's own bytes its places read as they search.
double rereads_of(const Axis& axis, int64_t picks) {
  return static_cast<double>(axis.extent * picks) / static_cast<double>(axis.extent + 2 * picks);
}

// Each pick waits for memory.
double gpu_seconds_per_line(const Axis& axis, int64_t picks) {
  return 0.5e-6 * static_cast<double>(picks) + 1e-8 * static_cast<double>(axis.extent);
}

}  // namespace

std::optional<TileRecipe> Gather::tile(const Node& node, const AxisPart& part) const {
  const std::optional<Axis> axis = axis_in_tile(axis_, {result_}, part.axis, part.stretch.count);
  const std::vector<AxisPart> parts = same_parts(node, part);
  if (!axis || std::ranges::any_of(parts, &AxisPart::whole)) return std::nullopt;
  return TileRecipe{
      std::make_shared<Gather>(*axis, with_extent({result_}, part.axis, part.stretch.count).shape, scatters_), parts};
}

void Gather::gradient(Backprop& step) const {
  step.set(0, emit(Gather(axis_, step.input(0).shape(), !scatters_), {step.gradient(), step.input(1)}, step.scope()));
}

bool Gather::goes_by_lines(int64_t picks, bool gpu) const {
  constexpr double kSecondsPerSearchedIndex = 0.7e-12;
  if (!scatters_ || rereads_of(axis_, picks) < 1 / kLineShareOfBandwidth) return false;
  const auto searched = static_cast<double>(element_count(result_)) * static_cast<double>(picks);
  return !gpu || gpu_seconds_per_line(axis_, picks) < searched * kSecondsPerSearchedIndex;
}

Efficiency Gather::efficiency(Types inputs, const DeviceProfile& device) const {
  if (!scatters_) return {.of_bandwidth = 0.5};
  const int64_t picks = inputs.back().elements() / (axis_.outer * axis_.inner);
  if (goes_by_lines(picks, device.gpu)) {
    if (!device.gpu) return {.of_bandwidth = kLineShareOfBandwidth};
    const auto bytes = static_cast<double>(TensorType{result_}.bytes() + 2 * inputs.back().bytes());
    const double seconds = gpu_seconds_per_line(axis_, picks);
    const double share = std::min(kLineShareOfBandwidth, bytes / seconds / device.bytes_per_second);
    return {.of_bandwidth = share,
            .slow = seconds > 1e-3 ? fmt::format("it adds at {} indices, one after another", picks) : ""};
  }
  // The indices are read from a cache, but once for each place.
  const double cache_speed = device.gpu ? 2 : 1;
  const double rereads = rereads_of(axis_, picks);
  return {.of_bandwidth = std::min(0.5, cache_speed / rereads),
          .slow = rereads * static_cast<double>(inputs.back().elements()) > 1e9
                      ? fmt::format("each of {} places searches all {} indices; use embedding for a table",
                                    axis_.extent, picks)
                      : ""};
}

Gather::Element Gather::element(const Call& call) const {
  const Tensor& index = call.inputs.back();
  return {axis_,
          index.elements() / (axis_.outer * axis_.inner),
          scatters_,
          call.outputs[0].as<float>(),
          call.inputs.size() > 1 ? call.inputs[0].as<float>() : nullptr,
          index.as<float>()};
}

Value gather_unwatched(Value x, int axis, Value index) {
  const Shape shape = x.shape();
  checked("", "gather", {x, index}, [&] {
    axis = axis_within_sample(x, axis);
    if (shape.size() == 1) return;
    Shape others = index.shape();
    if (others.size() == shape.size()) others[axis] = shape[axis];
    if (others != shape)
      reject("{} and {} differ in more than axis {}", to_string(shape), to_string(index.shape()), axis);
  });
  index = as_index(index, {shape[axis], CrossEntropyOptions().ignored_label}, "gather");
  return emit(Gather(axis_of({shape}, axis), index.shape(), false), {cast(whole(x, "gather"), DType::f32), index});
}

Value gather(Value x, int axis, Value index) {
  const Value picked = gather_unwatched(x, axis, index);
  return with_range_alarm(picked, index, index.shape(),
                          {x.shape()[axis_index(x.shape(), axis)], CrossEntropyOptions().ignored_label});
}

Value one_hot(Value labels, int64_t classes, int axis, int64_t ignored_label) {
  Shape shape = labels.shape();
  checked("", "one_hot", {labels}, [&] {
    const int rank = static_cast<int>(shape.size()) + 1;
    if (axis < -rank || axis >= rank) reject("a result of rank {} has no axis {}", rank, axis);
    axis = (axis + rank) % rank;
    if (axis == 0 && samples_of(labels) == Samples::leading_axis) reject("axis 0 must hold the batch's samples");
  });
  Value index = as_index(labels, {classes, ignored_label}, "one_hot");
  if (ignored_label >= 0 && ignored_label < classes) index = where(equal(index, ignored_label), -1, index);
  shape.insert(shape.begin() + axis, 1);
  index = reshape(index, shape);
  shape[axis] = classes;
  return with_range_alarm(emit(Gather(axis_of({shape}, axis), shape, true), {index}), labels, index.shape(),
                          {classes, ignored_label});
}

}  // namespace snug
