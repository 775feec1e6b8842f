#include <algorithm>

#include "snug/ops/attention/attention.h"
#include "snug/ops/elementwise/rotary.h"
#include "snug/ops/linear/matrix_product.h"
#include "snug/ops/move/concat.h"
#include "snug/ops/move/reshape.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"

namespace snug {
namespace {

Value behind_views(Value value) {
  while (made_by<View>(value)) value = Graph::of(value).producer(value)->inputs[0];
  return value;
}

// The tensor whose rows in memory the queries, keys and values divide among them, if there is one.
Value common_source(const Node& node, AttentionForm& form) {
  const int64_t width = form.features() + 2 * form.key_features();
  Value packed;
  std::array<Stretch, 3> parts;
  for (int i = 0; i < 3; ++i) {
    const Value part = behind_views(node.inputs[i]);
    const auto* section = made_by<Section>(part);
    if (!section) return {};
    const Value source = Graph::of(part).producer(part)->inputs[0];
    const int64_t step = type_of(source).strides()[section->axis];
    parts[i] = {section->stretch.first * step, section->stretch.count * step};
    if (source.shape()[section->axis] * step != width || parts[i].count != node.inputs[i].shape()[2]) return {};
    if (packed && behind_views(source) != packed) return {};
    packed = behind_views(source);
    form.starts[i] = parts[i].first;
  }
  std::ranges::sort(parts, {}, &Stretch::first);
  if (parts[0].end() != parts[1].first || parts[1].end() != parts[2].first) return {};
  Shape shape = node.inputs[0].shape();
  shape[2] = width;
  const TensorType rows{shape, packed.dtype()};
  return type_of(packed) == rows ? packed : emit(View(rows), {packed}, node.scope);
}

// If the queries and keys are turned by the same angles, it puts them back to what they were, and returns the angles.
std::vector<Value> undo_rotary(std::span<Value> operands, const Readers& readers) {
  const Graph& graph = Graph::of(operands[0]);
  const auto is_turned = [&](Value x) { return made_by<Rotary>(x) && readers.only_one(x); };
  if (!is_turned(operands[0]) || !is_turned(operands[1])) return {};
  const std::vector<Value>& queries = graph.producer(operands[0])->inputs;
  const std::vector<Value>& keys = graph.producer(operands[1])->inputs;
  if (queries[1] != keys[1] || queries[2] != keys[2]) return {};
  operands[0] = queries[0];
  operands[1] = keys[0];
  return {queries[1], queries[2]};
}

// Makes such a tensor with one product, where they are three linear layers of one input.
Value merged_projections(Node node, AttentionForm& form, const Readers& readers) {
  const std::vector<Value> angles = undo_rotary(node.inputs, readers);
  const std::array starts{int64_t{0}, form.features(), form.features() + form.key_features()};
  Value x;
  std::vector<Value> weights;
  std::vector<Value> biases;  // the keys often have none
  std::vector<Stretch> biased;
  const MatrixProduct* layer = nullptr;
  for (int i = 0; i < 3; ++i) {
    const Value result = behind_views(node.inputs[i]);
    layer = made_by<MatrixProduct>(result);
    if (!layer || !layer->form.right_transposed || layer->form.count > 1 || type_of(result) != type_of(node.inputs[i]))
      return {};
    if (!readers.only_one(node.inputs[i]) || !readers.only_one(result)) return {};
    const std::vector<Value>& inputs = Graph::of(result).producer(result)->inputs;
    if (layer->form.adds || (i > 0 && inputs[0] != x)) return {};
    x = inputs[0];
    weights.push_back(inputs[1]);
    if (!layer->form.biased) continue;
    biases.push_back(inputs[2]);
    biased.push_back({starts[i], layer->form.columns});
  }
  ProductForm wide = layer->form;
  TensorType result = layer->result;
  result.shape.back() = wide.columns = form.features() + 2 * form.key_features();
  wide.biased = !biases.empty();
  std::vector inputs{x, emit(end_to_end(types_of(weights), 0), weights, node.scope)};
  if (wide.biased) inputs.push_back(emit(Concat(0, wide.columns, biased), biases, node.scope));
  form.starts = starts;
  const Value packed = emit(MatrixProduct(wide, result, layer->name()), inputs, node.scope);
  return angles.empty() ? packed : emit(Rotary(starts[2]), {packed, angles[0], angles[1]}, node.scope);
}

}  // namespace

void pack_attention(Graph& graph) {
  rewrite(graph, [&](const Node& node, const Readers& readers) -> std::vector<Value> {
    const auto* op = dynamic_cast<const Attention*>(node.op.get());
    if (!op || op->form.packed) return {};
    AttentionForm form = op->form;
    Value packed = common_source(node, form);
    if (!packed) packed = merged_projections(node, form, readers);
    if (!packed) return {};
    form.packed = true;
    std::vector<Value> inputs(node.inputs.begin() + 2, node.inputs.end());
    inputs[0] = packed;
    return emit_all(Attention(form), inputs, node.scope);
  });
}

}  // namespace snug
