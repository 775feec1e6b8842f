#include <algorithm>
#include <cmath>

#include "snug/import/aten/table.h"
#include "snug/ops/ops.h"
#include "snug/runtime/fail.h"

namespace snug::pt2 {
namespace {

// The 2 of "max_pool2d_with_indices". The input and the result must have that many sides.
int pooled_sides(const Call& call) {
  const int sides = call.statement.op[call.statement.op.find("pool") + 4] - '0';
  if (call[0].rank() <= sides || std::ssize(call.shape()) != call[0].rank())
    reject("{} has too few axes", to_string(call[0].shape));
  return sides;
}

Tensor pool_planes(const Tensor& x, const Shape& shape, bool largest, const Shape& k, const Shape& s, const Shape& p) {
  return on_planes(x, static_cast<int>(k.size()), shape, [&](Value planes) {
    if (k.size() == 1) return (largest ? max_pool1d : avg_pool1d)(planes, {k[0], s[0], p[0]});
    if (k.size() == 2) return (largest ? max_pool2d : avg_pool2d)(planes, {{k[0], k[1]}, {s[0], s[1]}, {p[0], p[1]}});
    return (largest ? max_pool3d : avg_pool3d)(planes, {{k[0], k[1], k[2]}, {s[0], s[1], s[2]}, {p[0], p[1], p[2]}});
  });
}

// What turns the mean over whole windows into the mean over the places that PyTorch counts.
Tensor window_shares(const Call& call, int axis, int64_t kernel, int64_t stride, int64_t padding) {
  const auto extent = static_cast<double>(call[0].shape[axis]);
  const double counted = call.flag("count_include_pad", true) ? static_cast<double>(padding) : 0;
  return map("share", Kind::real, {iota(call.shape()[axis], axis, call[0].rank())}, [=](X x) {
    const Scalar start = x[0] * stride - padding;
    return kernel / (minimum(start + kernel, extent + counted) - maximum(start, -counted));
  });
}

// Within its plane, the place of each window's first largest element.
Tensor places_of_largest(const Call& call, const Shape& kernel, const Shape& stride, const Shape& padding,
                         const Shape& dilation) {
  Tensor x = detach(call[0]);
  const auto sides = static_cast<int>(kernel.size());
  const int first = x.rank() - sides;
  const Shape steps = held_strides(x.shape);
  const auto whole = [](int64_t number) { return filled({}, static_cast<double>(number), Kind::integer); };
  Tensor corners = whole(0);
  for (int side = 0, axis = first; side < sides; ++side, ++axis) {
    const Tensor starts = iota(call.shape()[axis], axis, x.rank()) * whole(stride[side]) - whole(padding[side]);
    corners = corners + starts * whole(steps[axis]);
    const int64_t reach = (call.shape()[axis] - 1) * stride[side] + (kernel[side] - 1) * dilation[side] + 1;
    x = pad_axis(x, axis, padding[side], reach - padding[side] - x.shape[axis], -HUGE_VAL);
  }
  Tensor best = scalar(-HUGE_VAL);
  Tensor offset = whole(0);
  for (int64_t element = 0; element < element_count(kernel); ++element) {
    Tensor values = x;
    int64_t place = 0;
    for (int64_t side = sides, rest = element; side-- > 0; rest /= kernel[side]) {
      const auto axis = static_cast<int>(first + side);
      const int64_t shift = rest % kernel[side] * dilation[side];
      values = slice(values, axis, shift, call.shape()[axis], stride[side]);
      place += shift * steps[axis];
    }
    offset = map("pool_index", Kind::integer, {values, best, offset},
                 [=](X a) { return where((a[0] > a[1]) + not_equal(a[0], a[0]), place, a[2]); });
    best = map("maximum", Kind::real, {values, best}, [](X a) { return maximum(a[0], a[1]); });
  }
  return corners + offset;
}

// Each of several values for one place gets its whole gradient, as in PyTorch.
Tensor unpooled(const Call& call) {
  const int first = call[0].rank() - pooled_sides(call);
  const auto flat = [&](const Tensor& x) { return flatten(x, first, x.rank() - 1); };
  const auto spread_out = [&](const Tensor& values) {
    return scatter_sum(values, first, flat(call[1]), element_count({call.shape().begin() + first, call.shape().end()}));
  };
  const Tensor sums = spread_out(flat(call[0]));
  const Tensor means = map("unpool", Kind::real, {detach(sums), spread_out(flat(filled(call[0].shape, 1)))},
                           [](X a) { return a[0] / maximum(a[1], 1); });
  return reshape(means + (sums - detach(sums)), call.shape());
}

Results sliding_pool(const Call& call) {
  constexpr int64_t kLargestIndexedWindow = 64;
  const int sides = pooled_sides(call);
  const bool largest = call.statement.op.starts_with("max");
  const Shape kernel = call.sides("kernel_size", sides, {});
  const Shape stride = call.sides("stride", sides, kernel);
  const Shape given_padding = call.sides("padding", sides, {0});
  Shape padding = given_padding;
  const Shape dilation = call.sides("dilation", sides, {1});
  const bool is_small = element_count(kernel) <= kLargestIndexedWindow;
  Tensor x = call[0];
  if (dilation != Shape(sides, 1)) {
    if (!is_small) reject("a dilated window may have at most {} elements", kLargestIndexedWindow);
    const Tensor places = places_of_largest(call, kernel, stride, padding, dilation);
    const int first = x.rank() - sides;
    const Tensor picked = gather(flatten(x, first, x.rank() - 1), first, flatten(places, first, x.rank() - 1));
    return std::vector{reshape(picked, call.shape()), places};
  }
  Tensor shares = scalar(1);
  for (int side = 0; side < sides; ++side) {
    const int axis = x.rank() - sides + side;
    if (!largest) shares = shares * window_shares(call, axis, kernel[side], stride[side], padding[side]);
    // With ceil_mode the last window may pass the padding.
    const int64_t lacking = (call.shape()[axis] - 1) * stride[side] + kernel[side] - x.shape[axis] - padding[side];
    if (lacking > padding[side])
      x = pad_axis(x, axis, std::exchange(padding[side], 0), lacking, largest ? -HUGE_VAL : 0);
  }
  if (call.has("divisor_override"))
    shares = scalar(static_cast<double>(element_count(kernel)) / call.real("divisor_override", 1));
  const Tensor pooled = pool_planes(x, call.shape(), largest, kernel, stride, padding);
  if (call.statement.op.ends_with("indices") && is_small)
    return std::vector{pooled, places_of_largest(call, kernel, stride, given_padding, dilation)};
  return shares.is_number() && shares.numbers->front() == 1 ? pooled : pooled * shares;
}

Tensor adaptive_along(const Tensor& x, int axis, int64_t count, bool largest) {
  const int64_t extent = x.shape[axis];
  if (static_cast<double>(count) * static_cast<double>(extent) > kMostConstantElements)
    reject("its sides are too long");
  std::vector<double> weights(count * extent);
  std::vector<Tensor> parts;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t start = i * extent / count;
    const int64_t length = ((i + 1) * extent + count - 1) / count - start;
    std::fill_n(weights.begin() + i * extent + start, length, 1 / static_cast<double>(length));
    if (largest) parts.push_back(amax(slice(x, axis, start, length), {axis}));
  }
  return largest ? concat(parts, axis) : mix_along(x, axis, weights);
}

Tensor adaptive_pool(const Call& call) {
  const int sides = pooled_sides(call);
  const bool largest = call.statement.op.find("max") != std::string::npos;
  Tensor x = call[0];
  const int first = x.rank() - sides;
  const Shape size(call.shape().begin() + first, call.shape().end());
  if (x.shape == call.shape()) return x;
  if (!largest && element_count(size) == 1)
    return on_planes(x, sides, call.shape(),
                     sides == 1   ? global_avg_pool1d
                     : sides == 2 ? global_avg_pool2d
                                  : global_avg_pool3d);
  Shape kernel;
  for (int axis = first; axis < x.rank(); ++axis) {
    if (x.shape[axis] % size[axis - first] != 0) x = adaptive_along(x, axis, size[axis - first], largest);
    kernel.push_back(x.shape[axis] / size[axis - first]);
  }
  return x.shape == call.shape() ? x : pool_planes(x, call.shape(), largest, kernel, kernel, Shape(sides, 0));
}

}  // namespace

Tensor on_planes(const Tensor& x, int sides, const Shape& shape, const std::function<Value(Value)>& op) {
  const int first = x.rank() - sides;
  if (first < 0) reject("{} has too few axes", to_string(x.shape));
  if (x.batch.axis >= first) refuse_mixing();
  const Tensor all = dense(converted(x, Kind::real));
  Shape planes(all.held.begin() + first, all.held.end());
  planes.insert(planes.begin(), element_count(all.held) / element_count(planes));
  if (!all.per_sample()) planes.insert(planes.begin(), 1);
  return holding(op(stored(all, planes)), shape, x.batch);
}

Tensor mix_along(const Tensor& x, int axis, std::vector<double> weights) {
  const int64_t extent = x.shape[axis];
  const Shape shape{std::ssize(weights) / extent, extent};
  return move_axis(linear(move_axis(x, axis, x.rank() - 1), constant(shape, std::move(weights))), x.rank() - 1, axis);
}

void add_pools(Table& table) {
  table.add(
      "max_pool1d max_pool2d max_pool3d max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices "
      "avg_pool1d avg_pool2d avg_pool3d",
      sliding_pool);
  table.add(
      "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d "
      "adaptive_max_pool1d "
      "adaptive_max_pool2d adaptive_max_pool3d",
      adaptive_pool);
  table.add("max_unpool2d max_unpool3d", unpooled);
}

}  // namespace snug::pt2
