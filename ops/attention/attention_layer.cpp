// The function that users call, and its checks.
#include <cmath>

#include "snug/ops/attention/attention.h"
#include "snug/ops/checks.h"
#include "snug/ops/elementwise/dropout.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/ops.h"
#include "snug/ops/reduce/batch_sums.h"
#include "snug/ops/transformer.h"

namespace snug {
namespace {

Shape but_last(const Shape& shape, int axes) { return {shape.begin(), shape.end() - axes}; }

AttentionForm form_of_operands(Value queries, Value keys, Value values, const AttentionOptions& options) {
  for (const Value operand : {queries, keys, values}) {
    expect_float(type_of(operand));
    if (operand.shape().size() != 3 && operand.shape().size() != 4)
      reject("needs [samples,tokens,features], not {}", to_string(operand.shape()));
  }
  const Shape q = queries.shape();
  const Shape k = keys.shape();
  if (k != values.shape()) reject("keys {} and values {} differ", to_string(k), to_string(values.shape()));
  if (but_last(q, 2) != but_last(k, 2) || (options.key_heads == 0 && q.back() != k.back()))
    reject("queries {} and keys {} differ in more than their tokens", to_string(q), to_string(k));
  if (options.heads < 1 || q.back() % options.heads != 0)
    reject("{} heads do not divide {} features of the queries {}", options.heads, q.back(), to_string(q));
  const int64_t key_heads = options.key_heads == 0 ? options.heads : options.key_heads;
  if (key_heads < 1 || options.heads % key_heads != 0)
    reject("{} key heads do not divide the {} heads of the queries {}", key_heads, options.heads, to_string(q));
  const int64_t head_size = q.back() / options.heads;
  if (k.back() != key_heads * head_size) {
    reject("the queries {} have heads of {} features, so {} key heads need {} features, but the keys are {}",
           to_string(q), head_size, key_heads, key_heads * head_size, to_string(k));
  }
  return {.samples = element_count(but_last(q, 2)),
          .heads = options.heads,
          .queries = q.end()[-2],
          .keys = k.end()[-2],
          .head_size = head_size,
          .sequences = q.size() == 4 ? q[1] : 1,
          .sharing = options.heads / key_heads};
}

ScoreAxes bias_extents(Value bias, Value queries, const AttentionForm& form) {
  expect_float(type_of(bias));
  Shape scores = but_last(queries.shape(), 2);
  scores.insert(scores.end(), {form.heads, form.queries, form.keys});
  Shape shape = bias.shape();
  // A bias that has samples must have them where the scores do.
  bool fits = samples_of(bias) == Samples::leading_axis ? shape.size() == scores.size() : shape.size() <= scores.size();
  if (fits) shape.insert(shape.begin(), scores.size() - shape.size(), 1);
  for (size_t i = 0; fits && i < scores.size(); ++i) fits = shape[i] == 1 || shape[i] == scores[i];
  if (!fits) {
    reject("the bias {} does not broadcast to the scores, which are [samples,{}heads,queries,keys] = {}",
           to_string(bias.shape()), scores.size() == 5 ? "sequences," : "", to_string(scores));
  }
  return {shape[0], shape.size() == 5 ? shape[1] : 1, shape.end()[-3], shape.end()[-2], shape.back()};
}

AttentionForm checked_form(Value queries, Value keys, Value values, const AttentionOptions& options) {
  AttentionForm form = form_of_operands(queries, keys, values, options);
  const Shape by_key = but_last(keys.shape(), 1);
  if (options.mask && options.mask.shape() != by_key)
    reject("the mask must be [samples,keys], which is {}, not {}", to_string(by_key), to_string(options.mask.shape()));
  if (options.segments && form.queries != form.keys) {
    reject("segments need as many keys as queries, but those are {} and {}", to_string(keys.shape()),
           to_string(queries.shape()));
  }
  if (options.segments && options.segments.shape() != by_key) {
    reject("the segments must be [samples,tokens], which is {}, not {}", to_string(by_key),
           to_string(options.segments.shape()));
  }
  if (options.window < 0) reject("the window must be positive, or 0 for none, not {}", options.window);
  if (options.scale && !(*options.scale > 0 && std::isfinite(*options.scale)))
    reject("the scale must be positive and finite, not {}", *options.scale);

  form.masked = static_cast<bool>(options.mask);
  form.causal = options.causal;
  form.dropout = options.dropout;
  form.window = options.window < std::max(form.queries, form.keys) ? options.window : 0;
  form.segmented = static_cast<bool>(options.segments);
  form.scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(form.head_size)));
  form.biased = static_cast<bool>(options.bias);
  if (form.biased) form.bias = bias_extents(options.bias, queries, form);
  return form;
}

}  // namespace

Value emit_attention(Value queries, Value keys, Value values, const AttentionOptions& options, const std::string& scope,
                     uint64_t dropout_key, const WrittenAttention& written) {
  std::vector<Value> inputs{queries, keys, values};
  AttentionForm form =
      checked(scope, "attention", inputs, [&] { return checked_form(queries, keys, values, options); });
  form.written = written;
  Graph& graph = Graph::of(queries);
  const auto in_rows = [&](Value x, int64_t samples, int64_t row) {
    return reshaped(whole(x, "attention"), {samples, type_of(x).elements() / (samples * row), row}, scope);
  };
  const int64_t samples = queries.shape()[0];
  for (Value& operand : inputs)
    operand = cast(in_rows(operand, samples, operand.shape().back()), graph.settings.precision);
  if (form.masked) inputs.push_back(in_rows(cast(options.mask, DType::f32), samples, form.keys));
  if (form.segmented) {
    const bool exact = options.segments.dtype() == DType::i32;
    inputs.push_back(in_rows(exact ? options.segments : cast(options.segments, DType::f32), samples, form.keys));
  }
  if (form.biased) inputs.push_back(in_rows(cast(options.bias, DType::f32), form.bias.sample, form.bias.key));
  if (form.dropout > 0) {
    form.dropout_key = dropout_key;
    inputs.push_back(graph.piece_info());
  }
  return reshaped(emit(Attention(form), inputs, scope), queries.shape(), scope);
}

Value attention(const Scope& scope, Value queries, Value keys, Value values, const AttentionOptions& options) {
  checked(scope.path(), "attention", {queries}, [&] { expect_share("dropout", options.dropout); });
  AttentionOptions used = options;
  if (!scope.training()) used.dropout = 0;
  const uint64_t key =
      used.dropout > 0 ? random_key(earlier_uses(scope, "attention"), scope.path() + ": attention") : 0;
  return emit_attention(queries, keys, values, used, scope.path(), key, {});
}

}  // namespace snug
