#include <set>

#include "snug/ops/conv/pool.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/norm/batch_norm.h"
#include "snug/ops/norm/measured_convolution.h"
#include "snug/ops/norm/norm_pool.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"

namespace snug {
namespace {

// Makes the batch norm behind `value` again, with one more thing fused into it.
std::vector<Value> extend_norm(Value value, Value residual, Activation relu, const Readers& readers) {
  const auto* norm = made_by<NormApply>(value);
  if (!norm || !readers.only_one(value) || norm->form.relu || (residual && norm->form.residual)) return {};
  Node node = *Graph::of(value).producer(value);
  NormForm form = norm->form;
  form.residual = form.residual || residual;
  form.relu = relu;
  if (residual) node.inputs.push_back(residual);
  return emit_all(NormApply(form), node.inputs, node.scope);
}

}  // namespace

void fuse_norms(Graph& graph) {
  rewrite(graph, [](const Node& node, const Readers& readers) -> std::vector<Value> {
    if (const auto* relu = dynamic_cast<const Relu*>(node.op.get()))
      return extend_norm(node.inputs[0], {}, relu->activation, readers);
    if (!adds_equal_shapes(node)) return {};
    const std::vector<Value> fused = extend_norm(node.inputs[0], node.inputs[1], {}, readers);
    return fused.empty() ? extend_norm(node.inputs[1], node.inputs[0], {}, readers) : fused;
  });
}

void fuse_statistics(Graph& graph, int architecture) {
  std::set<int> measured;
  for (const Node& node : graph.nodes()) {
    if (dynamic_cast<const NormStatistics*>(node.op.get())) measured.insert(Graph::id(node.inputs[0]));
  }
  rewrite(graph, [&](const Node& node, const Readers& /*readers*/) -> std::vector<Value> {
    if (dynamic_cast<const NormStatistics*>(node.op.get()) && made_by<MeasuredConvolution>(node.inputs[0]))
      return graph.producer(node.inputs[0])->outputs;
    const auto* convolution = dynamic_cast<const Convolution*>(node.op.get());
    const Value y = node.outputs[0];
    if (!convolution || !measured.contains(Graph::id(y)) ||
        !MeasuredConvolution::takes(*convolution, y.dtype(), architecture))
      return {};
    const std::vector inputs{node.inputs[0], node.inputs[1], graph.piece_info()};
    return {emit_all(MeasuredConvolution(*convolution), inputs, node.scope)[MeasuredConvolution::kY]};
  });
}

void fuse_norm_pools(Graph& graph) {
  rewrite(graph, [&](const Node& node, const Readers& readers) -> std::vector<Value> {
    const auto* pool = dynamic_cast<const Pool*>(node.op.get());
    if (!pool || pool->kind != Pool::Kind::max || !NormPool::takes(pool->window.y) || !NormPool::takes(pool->window.x))
      return {};
    const auto* norm = made_by<NormApply>(node.inputs[0]);
    if (!norm || !norm->form.relu || norm->form.residual || !readers.only_one(node.inputs[0])) return {};
    const Node source = *graph.producer(node.inputs[0]);
    return {emit(NormPool(norm->form, pool->window), source.inputs, source.scope)};
  });
}

}  // namespace snug
