#include <algorithm>
#include <cmath>

#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/linear/matrix_product.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/transformer.h"
#include "snug/planner/passes/constant_values.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/written_attention.h"

namespace snug {
namespace {

const ProductForm& product_form(const Node& node) { return dynamic_cast<const MatrixProduct&>(*node.op).form; }

// The term's extents along the `axes` of the scores, unless it is broadcast along only a part of one.
std::optional<Shape> term_extents(const ScoreTerm& term, const Shape& axes) {
  Shape own = term.tensor.shape();
  own.insert(own.begin(), term.scores.size() - own.size(), 1);
  Shape extents(axes.size(), 0);
  int64_t low = 1;
  for (size_t axis = axes.size(); axis-- > 0; low *= axes[axis]) {
    if (axes[axis] == 1) extents[axis] = 1;
    int64_t stride = 1;
    for (size_t i = own.size(); i-- > 0 && axes[axis] > 1; stride *= term.scores[i]) {
      if (std::max(stride, low) >= std::min(stride * term.scores[i], low * axes[axis])) continue;
      const int64_t extent = own[i] > 1 ? axes[axis] : 1;
      if (extents[axis] != 0 && extents[axis] != extent) return std::nullopt;
      extents[axis] = extent;
    }
  }
  return element_count(extents) == element_count(own) ? std::optional(extents) : std::nullopt;
}

// How many heads lay side by side in the queries before they were copied for the product.
int64_t heads_before_copy(Value queries, const ProductForm& dots) {
  while (made_by<View>(queries)) queries = Graph::of(queries).producer(queries)->inputs[0];
  const Node* copy = Graph::of(queries).producer(queries);
  if (!copy || copy->op->name() != "reorder") return 1;
  const TensorType source = type_of(copy->inputs[0]);
  if (source.rank() < 3 || source.strides().back() != 1) return 1;
  return std::max<int64_t>(1, source.strides().end()[-2] / dots.depth);
}

// As [samples, sequences, heads, queries, keys]. The heads that need no copy come first, if every term agrees.
std::optional<Shape> score_axes(const AttentionPattern& pattern, int64_t samples) {
  const ProductForm& dots = product_form(pattern.dots);
  const int64_t matrices = dots.count / samples;
  for (int64_t tried = 0; tried <= matrices; ++tried) {
    const int64_t heads = tried > 0 ? tried : heads_before_copy(pattern.dots.inputs[0], dots);
    if (matrices % heads != 0) continue;
    Shape axes{samples, matrices / heads, heads, dots.rows, dots.columns};
    const auto fits = [&](const ScoreTerm& term) { return term_extents(term, axes).has_value(); };
    if (std::ranges::all_of(pattern.terms, fits)) return axes;
  }
  return std::nullopt;
}

// If the term is a constant that hides just the later keys, and perhaps distant ones: how many keys a query sees.
// `alone` says that nothing else hides keys, without which a finite number could leave a query with only later ones.
std::optional<int64_t> causal_window(const ScoreTerm& term, const Shape& axes, bool alone) {
  const int64_t queries = axes[3];
  const int64_t keys = axes[4];
  if (term.tensor.shape() != Shape{1, 1, 1, queries, keys}) return std::nullopt;
  std::optional<std::vector<float>> added = constant_values(term.tensor);
  if (!added) return std::nullopt;
  for (float& x : *added) x = !term.fill ? x * term.factor : (x != 0) == term.fills_where_true ? *term.fill : 0;
  int64_t window = 0;
  while (window < queries && (*added)[window * keys] == 0) ++window;
  if (window == 0 || (window < queries && queries > keys)) return std::nullopt;
  for (int64_t i = 0; i < queries; ++i) {
    for (int64_t j = 0; j < keys; ++j) {
      const float x = (*added)[i * keys + j];
      const bool hides = x == -INFINITY || (alone && (term.fill ? x < 0 : x <= kHidingNumber));
      if (j <= i && i - j < window ? x != 0 : !hides) return std::nullopt;
    }
  }
  return window < queries ? window : 0;
}

// Turns the terms into the options that skip work where it can, and the rest into one bias. False if the op could not
// give a row that is wholly filled the weights that it has now.
bool take_terms(AttentionPattern& pattern, const Shape& axes, AttentionOptions& options, const std::string& scope) {
  std::vector<Value> tensors;
  Scalar bias = 0;
  std::optional<float> moderate_fill;
  for (ScoreTerm& term : pattern.terms) {
    term.tensor = reshaped(term.tensor, *term_extents(term, axes), scope);
    if (const auto window = options.causal ? std::nullopt : causal_window(term, axes, pattern.terms.size() == 1)) {
      options.causal = true;
      options.window = *window;
      continue;
    }
    const bool by_key = term.tensor.shape() == Shape{axes[0], axes[1], 1, 1, axes[4]};
    if (term.fill == -INFINITY && by_key && samples_of(term.tensor) == Samples::leading_axis && !options.mask) {
      const Scalar shown = term.fills_where_true ? equal(operand_at(0), 0) : not_equal(operand_at(0), 0);
      const Value mask = emit_formula({"attention_mask", shown, DType::f32}, {term.tensor}, scope);
      options.mask = reshaped(mask, {axes[0], axes[1], axes[4]}, scope);
      continue;
    }
    const Scalar x = operand_at(static_cast<int>(tensors.size()));
    tensors.push_back(term.tensor);
    if (term.fill != -INFINITY && moderate_fill && term.fill != moderate_fill) return false;
    if (!term.fill) {
      bias = tensors.size() == 1 ? x * term.factor : bias + x * term.factor;
      continue;
    }
    if (*term.fill > kSwallowingBias) moderate_fill = term.fill;
    pattern.written.fills |= std::isfinite(*term.fill);
    const float fill = std::min(*term.fill, kSwallowingBias);
    bias = term.fills_where_true ? where(x, fill, bias) : where(x, bias, fill);
  }
  if (tensors.empty()) return true;
  const bool as_it_is = bias.term().kind == Primitive::operand;
  keep_samples_slowest(tensors);
  options.bias = as_it_is ? tensors[0] : emit_formula({"attention_bias", bias, DType::f32}, tensors, scope);
  return true;
}

// From a product's stack of matrices to [samples, sequences, tokens, features]. `sink_views` drops the copy if it
// undoes the one that made the stack.
Value with_heads_joined(Value stack, const Shape& axes, int64_t tokens, bool transposed, const std::string& scope) {
  const int64_t size = type_of(stack).elements() / (axes[0] * axes[1] * axes[2] * tokens);
  stack = reshaped(stack, {axes[0], axes[1], axes[2], transposed ? size : tokens, transposed ? tokens : size}, scope);
  stack = permute(stack, transposed ? std::vector{0, 1, 4, 2, 3} : std::vector{0, 1, 3, 2, 4});
  return reshaped(in_order(stack, row_major_order(5), scope), {axes[0], axes[1], tokens, axes[2] * size}, scope);
}

}  // namespace

void fuse_attention(Graph& graph) {
  rewrite(graph, [&](const Node& node, const Readers& readers) -> std::vector<Value> {
    std::optional<AttentionPattern> pattern = find_attention(node, readers);
    if (!pattern) return {};
    const ProductForm& dots = product_form(pattern->dots);
    const std::vector<Value> operands{pattern->dots.inputs[0], pattern->dots.inputs[1], node.inputs[1]};
    const int64_t samples = node.outputs[0].shape()[0];
    const auto by_sample = [&](Value v) { return samples_of(v) == Samples::leading_axis && v.shape()[0] == samples; };
    if (!std::ranges::all_of(operands, by_sample) || dots.count % samples != 0) return {};
    // For other heads, products on tensor cores are much faster than the op.
    if (dots.depth > kWidestHead || (is_half(operands[0].dtype()) && dots.depth % 8 != 0)) return {};

    const std::optional<Shape> found = score_axes(*pattern, samples);
    if (!found) return {};
    const Shape& axes = *found;
    AttentionOptions options{.heads = axes[2], .scale = pattern->scale};
    if (!take_terms(*pattern, axes, options, node.scope)) return {};
    // A rate too small to move the scale drops nothing.
    if (pattern->written.drops) options.dropout = 1 - 1 / pattern->written.mask.kept_scale();
    pattern->written.drops = options.dropout > 0;

    const Value queries = with_heads_joined(operands[0], axes, axes[3], false, node.scope);
    const Value keys = with_heads_joined(operands[1], axes, axes[4], !dots.right_transposed, node.scope);
    const Value values = with_heads_joined(operands[2], axes, axes[4], product_form(node).right_transposed, node.scope);
    Value y = emit_attention(queries, keys, values, options, node.scope, 0, pattern->written);
    y = permute(reshaped(y, {axes[0], axes[1], axes[3], axes[2], dots.depth}, node.scope), {0, 1, 3, 2, 4});
    return {reshaped(in_order(y, row_major_order(5), node.scope), node.outputs[0].shape(), node.scope)};
  });
}

}  // namespace snug
