#include <algorithm>
#include <cmath>

#include "snug/import/aten/table.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/runtime/fail.h"

namespace snug::pt2 {
namespace {

// x[i, j, ...] as one index into the indexed axes, which are moved to the front and joined.
struct Lookup {
  std::vector<int> order;  // of x's axes: the samples' if it is indexed, the other indexed ones, and the rest
  int indexed = 0;
  Shape picks;                // the indices' common shape
  Tensor places;              // of that rank
  int samples_in_picks = -1;  // the axis along which an index just counts the samples
  int result_axis = 0;        // where PyTorch puts the picks
};

// The axis along which a constant is 0, 1, 2 and so on, and along no other varies. Otherwise -1.
int counting_axis(const Tensor& index, int64_t extent) {
  if (!index.numbers || std::ssize(*index.numbers) != extent || *index.numbers != *iota(extent).numbers) return -1;
  const auto found = std::ranges::find(extent == 1 ? index.shape : index.held, extent);
  const Shape& extents = extent == 1 ? index.shape : index.held;
  return found == extents.end() ? -1 : static_cast<int>(found - extents.begin());
}

Lookup plan_lookup(const Tensor& x, const std::vector<std::optional<Tensor>>& indices) {
  Lookup lookup{.places = filled({}, 0, Kind::integer)};
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(indices); ++axis) {
    if (!indices[axis]) continue;
    if (indices[axis]->kind != Kind::integer || axis >= x.rank())
      reject("its indices must be integers, one for an axis");
    axes.push_back(axis);
    lookup.picks = broadcast_shapes(lookup.picks, indices[axis]->shape);
  }
  if (axes.empty()) reject("it has no index");
  lookup.indexed = static_cast<int>(axes.size());
  lookup.result_axis = axes.back() - axes.front() + 1 == lookup.indexed ? axes.front() : 0;
  for (const int axis : axes) {
    const Tensor index = with_rank(indices[axis].value_or(Tensor()), static_cast<int>(lookup.picks.size()));
    const Tensor extent = filled({}, static_cast<double>(x.shape[axis]), Kind::integer);
    if (axis == x.batch.axis) {
      lookup.samples_in_picks = counting_axis(index, x.shape[axis]);
      if (lookup.samples_in_picks < 0) refuse_mixing();
      lookup.order.insert(lookup.order.begin(), axis);
      continue;
    }
    lookup.places = map("index", Kind::integer, {lookup.places, index, extent},
                        [](X a) { return a[0] * a[2] + where(a[1] < 0, a[1] + a[2], a[1]); });
    lookup.order.push_back(axis);
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) lookup.order.push_back(axis);
  }
  lookup.places = expand(lookup.places, lookup.picks);
  return lookup;
}

// [samples, picks of each, 1...], to broadcast with a tensor of that rank.
Tensor places_by_sample(const Lookup& lookup, int rank) {
  Tensor places = move_axis(lookup.places, lookup.samples_in_picks, 0);
  places = flatten(places, 1, places.rank() - 1);
  while (places.rank() < rank) places = unsqueeze(places, places.rank());
  return places;
}

Tensor indexed(const Call& call) {
  const Lookup lookup = plan_lookup(call[0], call.sparse_list("indices"));
  const bool by_sample = lookup.samples_in_picks >= 0;
  const Tensor x = flatten(permute(call[0], lookup.order), by_sample, lookup.indexed - 1);
  Tensor picked;
  if (!by_sample) {
    picked = take(x, 0, lookup.places);
  } else if (const Tensor places = move_axis(lookup.places, lookup.samples_in_picks, 0);
             !places.per_sample() && places.held[0] == 1) {
    picked = take(x, 1, select(places, 0, 0));
  } else {
    Shape shape = x.shape;
    shape[1] = element_count(places.shape) / places.shape[0];
    picked = unflatten(gather(x, 1, expand(places_by_sample(lookup, x.rank()), shape)), 1,
                       {places.shape.begin() + 1, places.shape.end()});
  }
  if (by_sample) picked = move_axis(picked, 0, lookup.samples_in_picks);
  for (int axis = 0; axis < lookup.result_axis; ++axis)
    picked = move_axis(picked, static_cast<int>(lookup.picks.size()) + axis, axis);
  return picked;
}

Tensor put_by_mask(const Call& call, const std::vector<std::optional<Tensor>>& indices, Tensor mask) {
  if (std::ranges::count(indices, true, &std::optional<Tensor>::has_value) != 1)
    reject("it is supported only with one mask");
  const Tensor x = call[0];
  const int after = x.rank() - mask.rank() - static_cast<int>(indices.size() - 1);
  Tensor values = call.tensor("values");
  while (values.rank() > std::max(after, 0) && values.shape[0] == 1) values = squeeze(values, 0);
  if (values.rank() > after) reject("the number of its values depends on the data");
  for (int i = 0; i < after; ++i) mask = unsqueeze(mask, mask.rank());
  return where(mask, call.flag("accumulate") ? x + values : values, x);
}

Tensor put(const Call& call) {
  const std::vector<std::optional<Tensor>> indices = call.sparse_list("indices");
  if (const std::optional<Tensor> last = indices.empty() ? std::nullopt : indices.back();
      last && last->kind == Kind::boolean)
    return put_by_mask(call, indices, *last);
  const Lookup lookup = plan_lookup(call[0], indices);
  const bool by_sample = lookup.samples_in_picks >= 0;
  const Tensor ordered = permute(call[0], lookup.order);
  const auto picks = static_cast<int>(lookup.picks.size());

  Shape shape(ordered.shape.begin() + lookup.indexed, ordered.shape.end());
  shape.insert(shape.begin() + lookup.result_axis, lookup.picks.begin(), lookup.picks.end());
  Tensor values = expand(call.tensor("values"), shape);
  for (int axis = 0; axis < picks; ++axis) values = move_axis(values, lookup.result_axis + axis, axis);
  if (by_sample) values = move_axis(values, lookup.samples_in_picks, 0);
  values = flatten(values, by_sample, picks - 1);
  Shape along(values.rank(), 1);
  along[0] = values.shape[0];
  const Tensor places = by_sample ? places_by_sample(lookup, values.rank()) : reshape(lookup.places, along);

  const Tensor result = scattered_into(flatten(ordered, by_sample, lookup.indexed - 1), by_sample,
                                       expand(places, values.shape), values, call.flag("accumulate"));
  std::vector<int> back = axes_from(0, ordered.rank());
  std::ranges::sort(back, {}, [&](int place) { return lookup.order[place]; });
  return permute(reshape(result, ordered.shape), back);
}

Tensor embedded(const Call& call) {
  if (call.flag("scale_grad_by_freq")) reject("scale_grad_by_freq is not supported");
  if (call[0].numbers && call[1].numbers) return take(call[0], 0, call[1]);
  return embedding(call[0], call[1], call.integer("padding_idx", -1), Tracing::graph().settings.precision);
}

Tensor bags(const Call& call) {
  constexpr int64_t kMean = 1;
  constexpr int64_t kMax = 2;
  if (call.shape().size() != 2 || call.shape()[0] == 0) reject("its result cannot be {}", to_string(call.shape()));
  const int64_t count = call.shape()[0];
  const int64_t length = element_count(call[1].shape) / count;
  const Tensor offsets = call[2];
  const Tensor even = iota(offsets.extent(0)) * scalar(static_cast<double>(length));
  if (!offsets.numbers || *offsets.numbers != *even.numbers || count * length != element_count(call[1].shape))
    reject("its bags must be of one size; give it a matrix of indices, filled up with padding_idx");
  const Tensor ids = reshape(call[1], {count, length, 1});
  const Tensor is_padding = equal(ids, scalar(call.real("padding_idx", -1)));
  Tensor rows = reshape(embedded(call), {count, length, call[0].extent(1)});
  if (call.has("per_sample_weights")) rows = rows * reshape(call.tensor("per_sample_weights"), ids.shape);
  const int64_t mode = call.integer("mode");
  rows = where(is_padding, scalar(mode == kMax ? -HUGE_VAL : 0), rows);
  const Tensor sizes = sum(equal(is_padding, scalar(0)), {1});
  return squeeze(map("bag", Kind::real, {mode == kMax ? amax(rows, {1}) : sum(rows, {1}), sizes},
                     [=](X a) { return where(a[1] > 0, mode == kMean ? a[0] / maximum(a[1], 1) : a[0], 0); }),
                 1);
}

}  // namespace

void add_indexing(Table& table) {
  table.add("index _unsafe_index", indexed);
  table.add("index_select",
            [](const Call& call) { return reshape(take(call[0], call.axis(), call.tensor("index")), call.shape()); });
  table.add("gather", [](const Call& call) { return gather(call[0], call.axis(), call.tensor("index")); });
  table.add("take_along_dim", [](const Call& call) {
    if (!call.has("dim")) return take(flatten(call[0], 0, call[0].rank() - 1), 0, reshape(call[1], call.shape()));
    Shape shape = call.shape();
    if (call.axis() < std::ssize(shape)) shape[call.axis()] = call[0].extent(call.axis());
    return gather(expand(call[0], shape), call.axis(), expand(call[1], call.shape()));
  });
  table.add("embedding", embedded);
  table.add("embedding_bag _embedding_bag _embedding_bag_forward_only", bags);
  table.add("one_hot", [](const Call& call) {
    return equal(unsqueeze(call[0], call[0].rank()), iota(filled(call.shape(), 0).extent(-1)));
  });
  table.add("index_put _unsafe_index_put", put);
}

}  // namespace snug::pt2
