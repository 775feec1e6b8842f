#include <algorithm>

#include "snug/import/aten/table.h"
#include "snug/ops/dense.h"
#include "snug/runtime/fail.h"

namespace snug::pt2 {
namespace {

constexpr int64_t kMostShifts = 4096;

Tensor joined(const Call& call) {
  const std::vector<Tensor> parts = call.list("tensors");
  if (parts.empty()) reject("it has nothing to join");
  const Tensor& fullest = *std::ranges::max_element(parts, {}, &Tensor::rank);
  const int64_t axis = call.integer("dim");
  return call.is("stack") ? stack(parts, unsqueeze(fullest, 0).axis(axis)) : concat(parts, fullest.axis(axis));
}

Tensor repeat_along(const Tensor& x, int axis, int64_t times, bool each_element, const BatchAxis& batch = {}) {
  const int copies = each_element ? axis + 1 : axis;
  const Tensor one = unsqueeze(x, copies);
  Shape shape = one.shape;
  shape[copies] = times;
  Tensor all = expand(one, shape);
  if (batch) all = placed(all, {copies, 1, batch.samples});
  return flatten(all, axis, axis + 1);
}

// How often the result repeats the axis, and whether that is once for each sample.
Tensor repeat_to(const Call& call, const Tensor& x, int axis, bool each_element) {
  const int64_t times = filled(call.shape(), 0).extent(axis) / x.shape[axis];
  const bool by_batch =
      !x.batch && std::ranges::count(call.result().batch_axes, axis) > 0 && times % call.program.batch == 0;
  return times == 1
             ? x
             : repeat_along(x, axis, times, each_element, by_batch ? BatchAxis{0, 1, call.program.batch} : BatchAxis());
}

Tensor repeated_whole(const Call& call) {
  Tensor x = with_rank(call[0], static_cast<int>(call.shape().size()));
  for (int axis = 0; axis < x.rank(); ++axis) x = repeat_to(call, x, axis, false);
  return x;
}

Tensor repeated_elements(const Call& call) {
  if (call.statement.tensor(1) >= 0) reject("it is supported only with one number of repeats");
  const bool flat = !call.has("dim") || call[0].shape.empty();
  return repeat_to(call, flat ? reshape(call[0], {element_count(call[0].shape)}) : call[0], flat ? 0 : call.axis(),
                   true);
}

Tensor rolled(const Call& call) {
  const Shape shifts = call.integers("shifts");
  const Shape axes = call.has("dims") ? call.integers("dims") : Shape{0};
  Tensor x = call.has("dims") ? call[0] : reshape(call[0], {element_count(call.shape())});
  for (size_t i = 0; i < std::min(shifts.size(), axes.size()); ++i) {
    const int axis = x.axis(axes[i]);
    const int64_t extent = x.extent(axis);
    x = rotated(x, axis, (extent - shifts[i] % extent) % extent);
  }
  return reshape(x, call.shape());
}

Tensor pad_from_inside(const Tensor& x, int axis, int64_t before, int64_t after, const std::string& mode) {
  const int64_t extent = x.shape[axis];
  if (before > kMostShifts || after > kMostShifts || before + after <= -extent)
    reject("it cannot pad {} by {} and {}", extent, before, after);
  std::vector<double> places;
  for (int64_t place = std::max(-before, -kMostShifts);
       place < extent + after && std::ssize(places) <= kMostConstantElements; ++place) {
    const int64_t reflected = place < 0 ? -place : place < extent ? place : 2 * (extent - 1) - place;
    places.push_back(static_cast<double>(mode == "reflect"    ? reflected
                                         : mode == "circular" ? (place + extent) % extent
                                                              : std::clamp<int64_t>(place, 0, extent - 1)));
  }
  return take(x, axis, constant({std::ssize(places)}, places, Kind::integer));
}

Tensor padded(const Call& call) {
  Tensor x = call[0];
  const Shape amounts = call.integers(call.has("padding") ? "padding" : "pad");
  const std::string& op = call.statement.op;
  const std::string mode = op.starts_with("reflection")    ? "reflect"
                           : op.starts_with("replication") ? "replicate"
                                                           : call.text("mode", "constant");
  const double value = call.real("value", 0);
  if (amounts.size() % 2 != 0 || std::ssize(amounts) > 2 * std::ssize(x.shape))
    reject("its amounts do not fit {}", to_string(x.shape));
  if (x.shape == call.shape() && std::ranges::count(amounts, 0) == std::ssize(amounts)) return x;
  if (amounts.size() == 4 && x.rank() == 4 && x.per_sample() && x.batch.axis == 0 && x.kind == Kind::real &&
      mode != "circular" && std::abs(value) < 1e4) {
    const Border border = mode == "constant"  ? Border::constant
                          : mode == "reflect" ? Border::reflect
                                              : Border::replicate;
    return on_planes(x, 2, call.shape(), [&](Value image) {
      return pad(image, {amounts[0], amounts[1], amounts[2], amounts[3], border, static_cast<float>(value)});
    });
  }
  for (size_t i = 0; i < amounts.size(); i += 2) {
    const int axis = x.rank() - 1 - static_cast<int>(i / 2);
    x = mode == "constant" ? pad_axis(x, axis, amounts[i], amounts[i + 1], value)
                           : pad_from_inside(x, axis, amounts[i], amounts[i + 1], mode);
  }
  return x;
}

Tensor patches(const Call& call) {
  Tensor x = with_rank(call[0], 4);
  const Shape kernel = call.sides("kernel_size", 2, {});
  const Shape padding = call.sides("padding", 2, {0});
  for (const int side : {0, 1}) {
    x = windows_along(pad_axis(x, 2 + side, padding[side], padding[side]), 2 + side, kernel[side],
                      call.sides("stride", 2, {1})[side], call.sides("dilation", 2, {1})[side]);
  }
  return reshape(permute(x, {0, 1, 4, 5, 2, 3}), call.shape());
}

// The gradient of `patches`: each place of the kernel is spaced out over the image, and all are added.
Tensor summed_patches(const Call& call) {
  const Shape size = call.sides("output_size", 2, {});
  const Shape kernel = call.sides("kernel_size", 2, {});
  const Shape padding = call.sides("padding", 2, {0});
  const Shape stride = call.sides("stride", 2, {1});
  const Shape dilation = call.sides("dilation", 2, {1});
  const auto count = [&](int side) {
    return (size[side] + 2 * padding[side] - (kernel[side] - 1) * dilation[side] - 1) / stride[side] + 1;
  };
  Tensor x = with_rank(call[0], 3);
  x = unflatten(unflatten(x, 2, {count(0), count(1)}), 1, {x.shape[1] / element_count(kernel), kernel[0], kernel[1]});
  for (const int side : {0, 1}) {
    std::optional<Tensor> total;
    for (int64_t tap = 0; tap < kernel[side]; ++tap) {
      const Tensor spaced = flatten(pad_axis(unsqueeze(select(x, 2, tap), 4), 4, 0, stride[side] - 1), 3, 4);
      const int64_t before = tap * dilation[side] - padding[side];
      const Tensor part = slice(pad_axis(spaced, 3, std::max<int64_t>(before, 0), size[side] + padding[side]), 3,
                                std::max<int64_t>(-before, 0), size[side]);
      total = total ? *total + part : part;
    }
    x = *total;
  }
  return reshape(x, call.shape());
}

Tensor shuffled_pixels(const Call& call) {
  const bool up = call.is("pixel_shuffle");
  const int64_t factor = call.sides(up ? "upscale_factor" : "downscale_factor", 1, {})[0];
  const Tensor x = flatten(with_rank(call[0], 4), 0, std::max(call[0].rank(), 4) - 4);
  const Shape& s = x.shape;
  if (up)
    return reshape(permute(unflatten(x, 1, {s[1] / factor / factor, factor, factor}), {0, 1, 4, 2, 5, 3}),
                   call.shape());
  return reshape(permute(reshape(x, {s[0], s[1], s[2] / factor, factor, s[3] / factor, factor}), {0, 1, 3, 5, 2, 4}),
                 call.shape());
}

Tensor diagonal_of(const Call& call) {
  const int rows = call.axis("dim1", 0);
  const int columns = call.axis("dim2", 1);
  const int last = call[0].rank() - 1;
  const Tensor x = move_axis(move_axis(call[0], rows, last), columns > rows ? columns - 1 : columns, last);
  const int64_t offset = std::clamp(call.integer(call.is("diag") ? "diagonal" : "offset"), -x.extent(-2), x.extent(-1));
  const int64_t width = x.extent(-1);
  return slice(flatten(x, last - 1, last), last - 1, offset < 0 ? -offset * width : offset,
               filled(call.shape(), 0).extent(-1), width + 1);
}

}  // namespace

Tensor flip(const Tensor& x, int axis) {
  return take(x, axis, filled({}, static_cast<double>(x.extent(axis) - 1), Kind::integer) - iota(x.extent(axis)));
}

void add_rearranging(Table& table) {
  table.add("cat concat concatenate stack", joined);
  table.add("repeat tile", repeated_whole);
  table.add("repeat_interleave", repeated_elements);
  table.add("roll", rolled);
  table.add("flip", [](const Call& call) {
    Tensor x = call[0];
    for (const int64_t axis : call.integers("dims")) x = flip(x, x.axis(axis));
    return x;
  });
  table.add(
      "pad constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d "
      "replication_pad3d",
      padded);
  table.add("unfold", [](const Call& call) {
    return windows_along(call[0], call.axis("dimension"), call.integer("size"), call.integer("step"));
  });
  table.add("im2col", patches);
  table.add("col2im", summed_patches);
  table.add("pixel_shuffle pixel_unshuffle", shuffled_pixels);
  table.add("channel_shuffle", [](const Call& call) {
    const int64_t groups = call.sides("groups", 1, {})[0];
    return reshape(transpose(unflatten(call[0], 1, {groups, call[0].extent(1) / groups}), 1, 2), call.shape());
  });
  table.add("diagonal", diagonal_of);
  table.add("diag", [](const Call& call) {
    if (call[0].rank() != 1) return diagonal_of(call);
    if (call.integer("diagonal") != 0) reject("a vector can only go on the main diagonal");
    const int64_t extent = call[0].shape[0];
    return where(equal(iota(extent, 0, 2), iota(extent, 1, 2)), call[0], filled({}, 0, call.kind()));
  });
}

}  // namespace snug::pt2
