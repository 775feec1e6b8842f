#include <algorithm>
#include <numeric>

#include "snug/import/tensor/tensor.h"
#include "snug/ops/checks.h"
#include "snug/ops/ops.h"

namespace snug::pt2 {
namespace {

Tensor sum_constant(Tensor x, int axis, bool mean) {
  const int64_t extent = x.shape[axis];
  const int64_t held = x.held[axis];
  const int64_t inner = element_count({x.held.begin() + axis + 1, x.held.end()});
  std::vector<double> sums(x.numbers->size() / held);
  for (int64_t i = 0; i < std::ssize(*x.numbers); ++i) sums[i / (inner * held) * inner + i % inner] += (*x.numbers)[i];
  for (double& total : sums)
    total = mean ? total / static_cast<double>(held) : held == 1 ? total * static_cast<double>(extent) : total;
  x.shape[axis] = x.held[axis] = 1;
  x.numbers = std::make_shared<const std::vector<double>>(std::move(sums));
  return x;
}

}  // namespace

std::vector<int> axes_from(int first, int end) {
  std::vector<int> axes(std::max(0, end - first));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Tensor sum(Tensor x, const std::vector<int>& axes, bool mean) {
  x.kind = mean ? Kind::real : std::max(x.kind, Kind::integer);
  if (x.shape.empty()) return x;
  const bool over_samples = x.batch && std::ranges::count(axes, x.batch.axis) > 0;
  if (x.numbers && !over_samples) {
    for (const int axis : axes) x = sum_constant(x, axis, mean);
    return x;
  }
  x = on_device(x);
  for (const int axis : axes) x = dense(x, axis);
  if (over_samples) x = spread(x);
  Tensor result = x;
  std::vector<int> summed(over_samples ? 1 : 0);
  for (const int axis : axes) {
    if (result.held[axis] > 1) summed.push_back(stored_axis(x, axis));
    result.shape[axis] = result.held[axis] = 1;
  }
  if (over_samples) result.batch = {};
  if (summed.empty()) return mean ? converted(result, Kind::real) : result;
  const Value value = stored(x);
  std::ranges::sort(summed);
  if (mean && x.per_sample() && summed == std::vector{2, 3} && type_of(value).is_float() && value.shape().size() == 4 &&
      type_of(value).order.empty())
    return with_value(result, global_avg_pool2d(value));
  return with_value(result, mean ? snug::mean(value, summed, true) : snug::sum(value, summed, true));
}

// By halves, which the fuser joins a few at a time.
Tensor extreme(Tensor x, const std::vector<int>& axes, bool largest) {
  x = detach(x);
  const Formula better = [=](const Scalars& a) { return largest ? maximum(a[0], a[1]) : minimum(a[0], a[1]); };
  for (const int axis : axes) {
    if (axis >= x.rank()) continue;
    if (axis == x.batch.axis && x.per_sample()) refuse_mixing();
    while (x.shape[axis] > 1) {
      const int64_t half = x.held[axis] == 1 ? 1 : (x.shape[axis] + 1) / 2;
      x = map(largest ? "maximum" : "minimum", x.kind,
              {slice(x, axis, 0, half), slice(x, axis, x.shape[axis] - half, half)}, better);
    }
  }
  return x;
}

Tensor softmax(const Tensor& x, int axis, bool logarithm) {
  if (axis == x.batch.axis) refuse_mixing();
  if (x.shape.empty()) return reshape(softmax(unsqueeze(x, 0), 0, logarithm), {});
  const Tensor scores = dense(x, axis);
  const Shape& held = scores.held;
  // Rank 4 would be copied to channels-last, which suits only an image's channels.
  Shape shape = usual_shape(scores);
  int place = stored_axis(scores, axis);
  if (axis + 1 == x.rank() && shape.size() > 2) {
    shape = {element_count(held) / held.back(), held.back()};
    place = -1;
  }
  const Value value = stored(scores, shape);
  return with_value(scores, logarithm ? snug::log_softmax(value, place) : snug::softmax(value, place));
}

}  // namespace snug::pt2
