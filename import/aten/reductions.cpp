#include <algorithm>
#include <cmath>

#include "snug/import/aten/table.h"
#include "snug/runtime/fail.h"

namespace snug::pt2 {
namespace {

// Sorting compares all pairs.
constexpr int64_t kLongestSort = 4096;

Tensor without_axes(Tensor x, const std::vector<int>& axes, bool keep) {
  for (auto axis = axes.rbegin(); axis != axes.rend() && !keep; ++axis) x = squeeze(x, *axis);
  return x;
}

Tensor as_asked(const Call& call, const Tensor& reduced) {
  return without_axes(reduced, call.axes(), call.flag("keepdim"));
}

Results largest_or_smallest(const Call& call) {
  const bool largest = call.is("max");
  if (call.has("other"))
    return map(largest ? "maximum" : "minimum", call.kind(), {call[0], call[1]},
               [=](X x) { return largest ? maximum(x[0], x[1]) : minimum(x[0], x[1]); });
  if (!call.has("dim")) return as_asked(call, amax(call[0], call.axes(), largest));
  const Tensor x = call[0];
  const int axis = call.axis();
  const Tensor place = first_place_of(x, extreme(x, {axis}, largest), axis);
  const Tensor value = sum(where(equal(iota(x.extent(axis), axis, x.rank()), place), x, filled({}, 0, x.kind)), {axis});
  return std::vector{as_asked(call, value), as_asked(call, place)};
}

Tensor best_place(const Call& call) {
  const Tensor x = call.has("dim") ? call[0] : reshape(call[0], {element_count(call[0].shape)});
  const int axis = x.axis(call.integer("dim"));
  return reshape(first_place_of(x, extreme(x, {axis}, call.is("argmax")), axis), call.shape());
}

Results variance(const Call& call) {
  const Tensor x = call[0];
  const std::vector<int> axes = call.axes();
  const Tensor centre = mean(x, axes);
  Tensor spread = mean(unary("square", x - centre, [](X a) { return a[0] * a[0]; }), axes);
  if (const double correction = call.real("correction", call.flag("unbiased", true)); correction != 0) {
    Tensor ones = filled(x.shape, 1);
    const Tensor count = reshape(sum(placed(ones, x.batch), axes), centre.shape);
    spread = spread * map("correction", Kind::real, {count}, [=](X n) { return n[0] / (n[0] - correction); });
  }
  if (call.statement.op.starts_with("std"))
    spread = unary("sqrt", spread, [](X a) { return where(a[0] > 0, sqrt(a[0]), a[0] * 0); });
  return std::vector{as_asked(call, spread), as_asked(call, centre)};
}

Tensor log_sum_exp(const Call& call) {
  const Tensor top =
      unary("finite", extreme(call[0], call.axes()), [](X x) { return where(abs(x[0]) < HUGE_VALF, x[0], 0); });
  const Tensor total = sum(map("exp", Kind::real, {call[0], top}, [](X x) { return exp(x[0] - x[1]); }), call.axes());
  return as_asked(call, map("log", Kind::real, {total, top}, [](X x) { return log(x[0]) + x[1]; }));
}

// Each round joins the places that are twice as far apart. It stays in FP32, so counts are exact.
Tensor running(const std::string& name, Tensor x, int axis, double neutral, const Formula& join) {
  for (int64_t shift = 1; shift < x.extent(axis); shift *= 2)
    x = map(name, std::max(x.kind, Kind::integer), {x, pad_axis(x, axis, shift, -shift, neutral)}, join);
  return x;
}

Tensor running_product(const Tensor& x, int axis) {
  return running("cumprod", x, axis, 1, [](X a) { return a[0] * a[1]; });
}

// Of equal elements the last counts.
Results running_extreme(const Call& call) {
  const int axis = call.axis();
  const auto largest_so_far = [&](const Tensor& x) {
    return running("cummax", x, axis, -HUGE_VAL, [](X a) { return maximum(a[0], a[1]); });
  };
  const Tensor x = converted(detach(call[0]), Kind::real) * scalar(call.is("cummax") ? 1 : -1);
  const Tensor places = largest_so_far(iota(x.extent(axis), axis, x.rank()) * equal(x, largest_so_far(x)));
  return std::vector{gather(call[0], axis, places), places};
}

// A value's place is the number of bounds before it.
Tensor places_among_bounds(const Call& call) {
  if (call.has("sorter")) reject("a sorter is not supported");
  const Tensor bounds = call[call.is("bucketize")];
  const Tensor values = call[!call.is("bucketize")];
  const int last = values.rank();
  const bool right = call.flag("right") || call.text("side", "") == "right";
  const Tensor before = map("precedes", Kind::boolean,
                            {bounds.rank() > 1 ? unsqueeze(bounds, last - 1) : bounds, unsqueeze(values, last)},
                            [=](X a) { return right ? a[0] <= a[1] : a[0] < a[1]; });
  return squeeze(sum(before, {last}), last);
}

Tensor distances(const Call& call) {
  const Tensor apart = unsqueeze(call[0], call[0].rank() - 1) - unsqueeze(call[1], call[1].rank() - 2);
  return squeeze(vector_norm(apart, {apart.rank() - 1}, call.real("p", 2)), apart.rank() - 1);
}

Tensor product_of(const Call& call) {
  Tensor x = call[0];
  for (const int axis : call.axes()) x = product(x, axis);
  return as_asked(call, x);
}

Tensor differences(const Call& call) {
  const int axis = call.axis("dim", -1);
  std::vector<Tensor> parts = call.list("prepend");
  parts.push_back(call[0]);
  if (call.has("append")) parts.push_back(call.tensor("append"));
  Tensor x = concat(parts, axis);
  for (int64_t round = 0; round < std::min(call.integer("n", 1), kLongestSort); ++round)
    x = slice(x, axis, 1, x.extent(axis) - 1) - slice(x, axis, 0, x.extent(axis) - 1);
  return x;
}

Results sorted(const Call& call) {
  const int axis = call.axis("dim", -1);
  const bool descending = call.is("topk") ? call.flag("largest", true) : call.flag("descending");
  const Tensor places = places_of_ranks(call[0], axis, descending, 0, filled(call.shape(), 0).extent(axis));
  if (call.is("argsort")) return places;
  return std::vector{gather(call[0], axis, places), places};
}

Results at_one_rank(const Call& call) {
  if (call.is("median") && !call.has("dim")) reject("it is supported only along a dim");
  const int axis = call.axis("dim", -1);
  const int64_t rank = call.integer("k", (call[0].extent(axis) + 1) / 2);
  if (rank < 1 || rank > call[0].extent(axis)) reject("its k cannot be {}", rank);
  const Tensor place = places_of_ranks(call[0], axis, false, rank - 1, 1);
  const bool keep = call.flag("keepdim");
  return std::vector{without_axes(gather(call[0], axis, place), {axis}, keep), without_axes(place, {axis}, keep)};
}

}  // namespace

Tensor product(const Tensor& x, int axis) { return slice(running_product(x, axis), axis, x.extent(axis) - 1, 1); }

Tensor cumulative_sum(const Tensor& x, int axis) {
  return running("cumsum", x, axis, 0, [](X a) { return a[0] + a[1]; });
}

Tensor first_place_of(const Tensor& x, const Tensor& best, int axis) {
  const Tensor past = filled({}, static_cast<double>(x.extent(axis) - 1), Kind::integer);
  return extreme(where(equal(x, best), iota(x.extent(axis), axis, x.rank()), past), {axis}, false);
}

// An element's rank is the number of those before it.
Tensor places_of_ranks(const Tensor& values, int axis, bool descending, int64_t first, int64_t count) {
  const int64_t extent = values.extent(axis);
  if (extent > kLongestSort || values.shape.empty()) reject("it is supported only for 1 to {} elements", kLongestSort);
  const Tensor x = detach(values);
  const Tensor own = iota(extent, axis, x.rank() + 1);
  const Tensor other = iota(extent, axis + 1, x.rank() + 1);
  const Tensor precedes =
      map("precedes", Kind::boolean, {unsqueeze(x, axis), unsqueeze(x, axis + 1), other, own},
          [=](X a) { return where(equal(a[0], a[1]), a[2] < a[3], descending ? a[0] > a[1] : a[0] < a[1]); });
  const Tensor wanted = slice(other, axis + 1, first, count);
  return squeeze(sum(equal(sum(precedes, {axis + 1}), wanted) * own, {axis}), axis);
}

Tensor amax(const Tensor& x, const std::vector<int>& axes, bool largest) {
  Tensor best = extreme(x, axes, largest);
  if (x.numbers || x.kind != Kind::real) return best;
  // The second term is 0, and carries the gradient.
  const Tensor hits = equal(x, best);
  const Tensor moves =
      map("amax", Kind::real, {x, best}, [](X a) { return where(equal(a[0] - a[1], 0), a[0] - a[1], 0); });
  return best + sum(moves, axes) / sum(hits, axes);
}

Tensor vector_norm(const Tensor& x, const std::vector<int>& axes, double order) {
  if (order == 0) return sum(converted(x, Kind::boolean), axes);
  const Tensor sizes = unary("abs", x, [=](X a) {
    return order == 2 ? a[0] * a[0] : std::isinf(order) ? abs(a[0]) : pow(abs(a[0]), order);
  });
  if (std::isinf(order)) return amax(sizes, axes, order > 0);
  return unary("norm", sum(sizes, axes),
               [=](X a) { return where(equal(a[0], 0), 0, order == 2 ? sqrt(a[0]) : pow(a[0], 1 / order)); });
}

void add_reductions(Table& table) {
  table.add("sum", [](const Call& call) { return as_asked(call, sum(call[0], call.axes())); });
  table.add("mean", [](const Call& call) { return as_asked(call, mean(call[0], call.axes())); });
  table.add("count_nonzero any",
            [](const Call& call) { return as_asked(call, sum(converted(call[0], Kind::boolean), call.axes())); });
  table.add("all", [](const Call& call) {
    return as_asked(call, equal(sum(equal(call[0], scalar(0)), call.axes()), scalar(0)));
  });
  table.add("amax amin", [](const Call& call) { return as_asked(call, amax(call[0], call.axes(), call.is("amax"))); });
  table.add("max min", largest_or_smallest);
  table.add("argmax argmin", best_place);
  table.add("var std var_mean std_mean", variance);
  table.add("logsumexp", log_sum_exp);
  table.add("linalg_vector_norm linalg_norm norm", [](const Call& call) {
    if (call.is("linalg_norm") && call.has("ord") && call.axes().size() > 1)
      reject("a matrix's norm is supported only as Frobenius's, the default");
    return as_asked(call, vector_norm(call[0], call.axes(), call.real(call.has("p") ? "p" : "ord", 2)));
  });
  table.add("cumsum", [](const Call& call) { return cumulative_sum(call[0], call.axis()); });
  table.add("cumprod", [](const Call& call) { return running_product(call[0], call.axis()); });
  table.add("logcumsumexp", [](const Call& call) {
    return running("logcumsumexp", call[0], call.axis(), -HUGE_VAL, [](X a) { return log_add_exp(a[0], a[1]); });
  });
  table.add("cummax cummin", running_extreme);
  table.add("searchsorted bucketize", places_among_bounds);
  table.add("cdist", distances);
  table.add("prod", product_of);
  table.add("diff", differences);
  table.add("sort argsort topk", sorted);
  table.add("median kthvalue", at_one_rank);
}

}  // namespace snug::pt2
