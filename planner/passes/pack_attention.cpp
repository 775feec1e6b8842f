#include <algorithm>

#include "snug/ops/attention/attention.h"
#include "snug/ops/linear/matrix_product.h"
#include "snug/ops/move/concat.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"

namespace snug {
namespace {

// The tensor whose thirds the queries, keys and values are, if there is one.
Value common_source(const Node& node, AttentionForm& form) {
  Value packed;
  for (int i = 0; i < 3; ++i) {
    const auto* section = made_by<Section>(node.inputs[i]);
    if (!section || section->axis != 2 || section->stretch.first % form.features() != 0) return {};
    const Value source = Graph::of(node.inputs[i]).producer(node.inputs[i])->inputs[0];
    if (source.shape()[2] != 3 * form.features() || (packed && source != packed)) return {};
    packed = source;
    form.thirds[i] = static_cast<int>(section->stretch.first / form.features());
  }
  return std::is_permutation(form.thirds.begin(), form.thirds.end(), std::array{0, 1, 2}.begin()) ? packed : Value();
}

// Makes such a tensor with one product, where they are three linear layers of one input.
Value merged_projections(const Node& node, AttentionForm& form, const Readers& readers) {
  std::vector<std::vector<Value>> operands;  // by place, and then by layer
  const MatrixProduct* layer = nullptr;
  for (int i = 0; i < 3; ++i) {
    layer = made_by<MatrixProduct>(node.inputs[i]);
    if (!layer || !layer->form.right_transposed || !readers.only_one(node.inputs[i])) return {};
    const std::vector<Value>& inputs = Graph::of(node.inputs[i]).producer(node.inputs[i])->inputs;
    if (i > 0 && (inputs.size() != operands.size() || inputs[0] != operands[0][0])) return {};
    operands.resize(inputs.size());
    for (size_t place = 0; place < inputs.size(); ++place) operands[place].push_back(inputs[place]);
  }
  ProductForm wide = layer->form;
  TensorType result = layer->result;
  result.shape.back() = wide.columns *= 3;
  std::vector inputs{operands[0][0]};
  for (const std::vector<Value>& parts : std::span(operands).subspan(1))
    inputs.push_back(emit(end_to_end(types_of(parts), 0), parts, node.scope));
  form.thirds = {0, 1, 2};
  return emit(MatrixProduct(wide, result, layer->name()), inputs, node.scope);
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
