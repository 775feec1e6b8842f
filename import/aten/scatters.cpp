#include <cmath>

#include "snug/import/aten/table.h"
#include "snug/runtime/fail.h"

namespace snug::pt2 {
namespace {

// For a reduction other than a sum, every place looks at every value of its line.
constexpr int64_t kMostPairs = int64_t{4096} * 4096;

// The index may be shorter than `shape` along any axis.
Tensor padded_to(Tensor x, const Shape& shape) {
  for (int axis = 0; axis < std::ssize(shape); ++axis) x = pad_axis(x, axis, 0, shape[axis] - x.extent(axis));
  return x;
}

Tensor cropped_to(Tensor x, const Shape& shape) {
  for (int axis = 0; axis < std::ssize(shape); ++axis) x = slice(x, axis, 0, shape[axis]);
  return x;
}

Tensor reduced_by_pairs(const Call& call, const std::string& reduction, const Tensor& index, Tensor values) {
  const Tensor x = call[0];
  const int axis = call.axis();
  if (x.rank() != index.rank() || x.shape.empty()) reject("its index does not fit {}", to_string(x.shape));
  if (x.shape[axis] > kMostPairs / index.shape[axis]) {
    reject("'{}' compares all pairs, and {} values for {} places are past the limit of 2^24", reduction,
           index.shape[axis], x.shape[axis]);
  }
  if (x.batch.axis == axis || index.batch.axis == axis) refuse_mixing();
  values = values.shape.empty() ? expand(values, index.shape) : cropped_to(values, index.shape);
  const bool multiplies = is_among(reduction, "prod multiply");
  const Tensor neutral = filled({}, multiplies ? 1 : reduction == "amax" ? -HUGE_VAL : HUGE_VAL, x.kind);
  const Tensor hits = equal(unsqueeze(index, axis), iota(x.shape[axis], axis, x.rank() + 1));
  // NaN if an index is out of range.
  const Tensor counts = padded_to(scatter_sum(filled(index.shape, 1), axis, index, x.shape[axis]), x.shape);
  Shape reached = index.shape;
  reached[axis] = x.shape[axis];
  const Tensor own = cropped_to(call.flag("include_self", true) ? x : where(scalar(0) < counts, neutral, x), reached);
  const Tensor offers = concat({unsqueeze(own, axis + 1), where(hits, unsqueeze(values, axis), neutral)}, axis + 1);
  const Tensor best = multiplies ? product(offers, axis + 1) : amax(offers, {axis + 1}, reduction == "amax");
  return map("scatter", x.kind, {x, padded_to(squeeze(best, axis + 1), x.shape), counts},
             [](X a) { return where(a[2] > 0, a[1], where(equal(a[2], 0), a[0], NAN)); });
}

// With no reduction the values replace what is there.
Tensor scattered(const Call& call, const std::string& reduction, const Tensor& index, const Tensor& values) {
  if (is_among(reduction, "amax amin prod multiply")) return reduced_by_pairs(call, reduction, index, values);
  if (!is_among(reduction, "add sum mean") && !reduction.empty())
    reject("the reduction '{}' is not supported", reduction);
  const auto total = [&](Tensor x, const Tensor& parts) {
    if (!call.flag("include_self", true)) x = scattered_into(x, call.axis(), index, scalar(0), false);
    return scattered_into(x, call.axis(), index, parts, !reduction.empty());
  };
  if (reduction != "mean") return total(call[0], values);
  if (call.kind() != Kind::real) reject("a mean of integers is not supported");
  return total(call[0], values) / total(filled(call[0].shape, 1), scalar(1));
}

Tensor written_along_axis(const Call& call) {
  const int axis = call.axis();
  Shape shape = call[0].shape;
  Shape along(shape.size(), 1);
  if (shape.empty()) reject("it needs an axis");
  shape[axis] = along[axis] = element_count(call.tensor("index").shape);
  const Tensor values = expand(call.has("alpha") ? call[3] * call.tensor("alpha") : call[3], shape);
  return scattered(call, call.text("reduce", call.is("index_add") ? "add" : ""),
                   expand(reshape(call.tensor("index"), along), shape), values);
}

bool has_samples_first(const Tensor& x) {
  return x.batch && x.batch.outer * element_count({x.shape.begin(), x.shape.begin() + x.batch.axis}) == 1;
}

// PyTorch deals the source out across the whole batch. Each sample gets its own part only if each uses all of that, as
// a text with the tokens of its pictures does. Otherwise the result is NaN.
Tensor masked_scatter(const Call& call) {
  std::vector operands{expand(call[0], call.shape()), expand(call[1], call.shape())};
  const BatchAxis batch = line_up(operands);
  const Tensor x = placed(operands[0], batch);
  const Tensor& mask = operands[1];
  const int64_t samples = batch ? batch.samples : 1;
  const int64_t given = element_count(call[2].shape);
  if (batch ? !has_samples_first(x) || !has_samples_first(call[2]) || given >= element_count(x.shape) : !!call[2].batch)
    refuse_mixing();

  // Whole rows are moved, where the mask is the same along them.
  int axis = x.rank();
  int64_t width = 1;
  while (axis - 1 > batch.axis && mask.held[axis - 1] == 1 && given / samples % (width * x.shape[axis - 1]) == 0)
    width *= x.shape[--axis];
  const Shape shape{samples, element_count(x.shape) / samples / width, width};
  const Tensor source = reshape(call[2], {samples, given / samples / width, width});
  const Tensor chosen = slice(reshape(mask, shape), 2, 0, 1);
  const Tensor counts = cumulative_sum(chosen, 1);
  const auto rows = static_cast<double>(source.shape[1]);
  const Tensor places = map("place", Kind::integer, {counts}, [=](X n) { return minimum(maximum(n[0], 1), rows) - 1; });
  const Tensor alarm = map("count_alarm", Kind::real, {slice(counts, 1, shape[1] - 1, 1)},
                           [=](X n) { return where(batch ? equal(n[0], rows) : n[0] <= rows, 0, NAN); });
  return reshape(where(chosen, gather(source, 1, expand(places, shape)), reshape(x, shape)) + alarm, call.shape());
}

}  // namespace

// Of several values for one place PyTorch keeps any. This keeps their mean, which is the same where they agree.
Tensor scattered_into(const Tensor& x, int axis, const Tensor& index, const Tensor& values, bool adds) {
  const auto summed = [&](const Tensor& parts) {
    return padded_to(scatter_sum(parts, axis, index, x.shape[axis]), x.shape);
  };
  const Tensor sums = summed(values.shape.empty() ? expand(values, index.shape) : values);
  if (adds) return x + sums;
  return map("scatter", x.kind, {x, sums, summed(filled(index.shape, 1))},
             [](X a) { return where(a[2] > 0, a[1] / a[2], a[0]); });
}

void add_scatters(Table& table) {
  table.add("scatter scatter_add scatter_reduce", [](const Call& call) {
    return scattered(call, call.text("reduce", call.is("scatter_add") ? "add" : ""), call.tensor("index"), call[3]);
  });
  table.add("index_add index_copy index_fill index_reduce", written_along_axis);
  table.add("masked_scatter", masked_scatter);
}

}  // namespace snug::pt2
