#include "snug/ops/batch_norm.h"
#include "snug/ops/binary.h"
#include "snug/ops/relu.h"
#include "snug/planner/rewrites/rewrites.h"
#include "snug/planner/rewriting.h"

namespace snug {
namespace {

bool adds_equal_shapes(const Node& node) {
  const auto* binary = dynamic_cast<const Binary*>(node.op.get());
  return binary && binary->kind == Binary::Kind::add && node.inputs[0].shape() == node.inputs[1].shape();
}

// Makes the batch norm behind `value` again, with one more thing fused into it.
std::vector<Value> extend_norm(Value value, Value residual, const Readers& readers) {
  const auto* norm = made_by<NormApply>(value);
  if (!norm || !readers.only_one(value) || norm->form.relu || (residual && norm->form.residual)) return {};
  Node node = *Graph::of(value).producer(value);
  NormForm form = norm->form;
  (residual ? form.residual : form.relu) = true;
  if (residual) node.inputs.push_back(residual);
  return emit_all(NormApply(form), node.inputs, node.scope);
}

}  // namespace

void fuse_norms(Graph& graph) {
  rewrite(graph, [](const Node& node, const Readers& readers) -> std::vector<Value> {
    if (dynamic_cast<const Relu*>(node.op.get())) return extend_norm(node.inputs[0], {}, readers);
    if (!adds_equal_shapes(node)) return {};
    const std::vector<Value> fused = extend_norm(node.inputs[0], node.inputs[1], readers);
    return fused.empty() ? extend_norm(node.inputs[1], node.inputs[0], readers) : fused;
  });
}

void fuse_norm_gradients(Graph& graph) {
  rewrite(graph, [&](const Node& node, const Readers& readers) -> std::vector<Value> {
    const auto* sums = dynamic_cast<const NormGradientSums*>(node.op.get());
    if (!sums || !sums->form.masked()) return {};
    const Value dy = node.inputs[NormGradientSums::kDy];
    const Node* source = graph.producer(dy);
    if (!source || !adds_equal_shapes(*source) || !readers.only_one(dy)) return {};
    std::vector<Value> inputs = node.inputs;
    inputs[NormGradientSums::kDy] = source->inputs[0];
    inputs.push_back(source->inputs[1]);
    return emit_all(NormGradientSums(sums->form, true), inputs, node.scope);
  });
}

}  // namespace snug
