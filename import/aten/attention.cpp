#include <algorithm>
#include <cmath>

#include "snug/import/aten/table.h"
#include "snug/ops/transformer.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ir/graph.h"

namespace snug::pt2 {
namespace {

// All are [samples and windows, heads, tokens, features or keys].
struct AttentionParts {
  Tensor queries;
  Tensor keys;
  Tensor values;
  std::vector<Tensor> masks;
  int64_t before = 0;  // query i sees the keys j with -after < i - j < before
  int64_t after = 0;
  double scale = 1;
  double dropout = 0;

  int64_t query_count() const { return queries.shape[2]; }
  int64_t key_count() const { return keys.shape[2]; }
  bool is_banded() const { return before < query_count() || after < key_count(); }
  Tensor band() const {
    return map("band", Kind::boolean, {iota(query_count(), 2, 4), iota(key_count(), 3, 4)},
               [&](X x) { return (x[0] - x[1] < before) * (x[1] - x[0] < after); });
  }
};

Tensor as_bias(const Tensor& mask) {
  return mask.kind == Kind::boolean ? where(mask, scalar(0), scalar(-HUGE_VAL)) : mask;
}

// A row that hides every key gives zeros.
Tensor safe_softmax(const Tensor& scores, int axis) {
  const Tensor sees = scalar(-HUGE_VAL) < extreme(scores, {axis});
  return softmax(where(sees, scores, scalar(0)), axis) * sees;
}

AttentionParts parts_of(const Call& call) {
  const Shape& result = call.shape();
  const auto rank = static_cast<int>(result.size());
  if (rank < 2) reject("its result has too few axes");
  const auto at_rank_4 = [&](Tensor x) {
    x = with_rank(x, rank);
    if (x.rank() != rank) reject("{} has too many axes", to_string(x.shape));
    Shape shape = x.shape;
    const int leading = rank == 3 ? 1 : std::max(rank - 3, 0);
    std::copy_n(result.begin(), leading, shape.begin());
    x = flatten(expand(x, shape), 0, leading - 1);
    return rank <= 3 ? unsqueeze(x, 1) : x;
  };
  const auto heads = [&](size_t place) {
    return at_rank_4(call.flag("unrepeated") ? squeeze(call[place], 2) : call[place]);
  };
  AttentionParts parts{at_rank_4(call[0]), heads(1), heads(2)};
  for (const Tensor& mask : call.list("attn_mask")) parts.masks.push_back(at_rank_4(mask));
  parts.before = call.integer("before", parts.query_count());
  parts.after = call.integer("after", call.flag("is_causal") ? 1 : parts.key_count());
  parts.scale = call.real("scale", 1 / std::sqrt(static_cast<double>(parts.queries.shape[3])));
  parts.dropout = call.mode.stops_training ? 0 : call.real("dropout_p", 0);
  return parts;
}

// For what the op does not take, such as values of another size than the keys.
Tensor written_out(const Call& call, AttentionParts parts) {
  for (Tensor* x : {&parts.keys, &parts.values}) {
    Shape shape = unsqueeze(*x, 2).shape;
    shape[2] = std::max<int64_t>(1, parts.queries.shape[1] / shape[1]);
    *x = flatten(expand(unsqueeze(*x, 2), shape), 1, 2);
  }
  Tensor scores = matmul(parts.queries, transpose(parts.keys, 2, 3)) * scalar(parts.scale);
  const bool may_hide_rows = !parts.masks.empty() || parts.query_count() > parts.key_count();
  if (parts.is_banded()) parts.masks.push_back(parts.band());
  for (const Tensor& mask : parts.masks) scores = scores + as_bias(mask);
  return matmul(dropout(call, may_hide_rows ? safe_softmax(scores, 3) : softmax(scores, 3), parts.dropout),
                parts.values);
}

Tensor with_own_op(const Call& call, AttentionParts parts, const BatchAxis& batch) {
  AttentionOptions options{.heads = parts.queries.shape[1], .dropout = static_cast<float>(parts.dropout)};
  options.key_heads = parts.keys.shape[1];
  options.scale = static_cast<float>(parts.scale);
  options.causal = parts.after == 1 && parts.key_count() > 1;
  if (parts.before < parts.query_count() && (options.causal || parts.after == parts.before))
    options.window = parts.before;
  if (parts.is_banded() && !options.causal && options.window == 0) parts.masks.push_back(parts.band());

  std::optional<Tensor> seen;
  std::optional<Tensor> bias;
  for (const Tensor& mask : parts.masks) {
    if (mask.kind == Kind::boolean && mask.held[1] == 1 && mask.held[2] == 1) {
      const Tensor keys = expand(slice(slice(mask, 1, 0, 1), 2, 0, 1), {parts.keys.shape[0], 1, 1, parts.key_count()});
      seen = seen ? *seen * keys : keys;
    } else {
      const Tensor term = as_bias(
          placed(expand(mask, {parts.keys.shape[0], options.heads, parts.query_count(), parts.key_count()}), batch));
      bias = bias ? *bias + term : term;
    }
  }
  const auto rows = [&](const Tensor& x) { return spread(dense(on_device(placed(x, batch)))); };
  const bool windows = parts.keys.shape[0] > batch.samples;
  if (seen) options.mask = stored(rows(reshape(*seen, {parts.keys.shape[0], parts.key_count()})));
  if (bias) options.bias = stored(*bias, {bias->held.begin() + (windows ? 0 : 1), bias->held.end()});

  const auto tokens = [&](const Tensor& x) { return stored(rows(flatten(transpose(x, 1, 2), 2, 3))); };
  const Value queries = tokens(parts.queries);
  const Value keys = tokens(parts.keys);
  const Value attended = attention(call.scope(), queries, keys, tokens(parts.values), options);
  return transpose(holding(attended, transpose(parts.queries, 1, 2).shape, batch), 1, 2);
}

Tensor attend(const Call& call) {
  const AttentionParts parts = parts_of(call);
  const BatchAxis batch = parts.queries.per_sample() ? parts.queries.batch : parts.keys.batch;
  const bool fits = batch.axis == 0 && parts.keys.shape == parts.values.shape &&
                    parts.queries.shape[1] % parts.keys.shape[1] == 0 && parts.scale > 0 &&
                    (parts.dropout == 0 || call.scope().training());
  return reshape(fits ? with_own_op(call, parts, batch) : written_out(call, parts), call.shape());
}

}  // namespace

void add_attention(Table& table) {
  table.add("scaled_dot_product_attention", attend);
  table.add("_safe_softmax", [](const Call& call) { return safe_softmax(call[0], call.axis()); });
}

}  // namespace snug::pt2
