#include "snug/ops/conv/convolution.h"
#include "snug/ops/conv/pool.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/norm/batch_norm.h"
#include "snug/ops/norm/gate.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"

namespace snug {
namespace {

// The two terms of a sum that nothing else reads, or else the value alone.
std::vector<Value> terms_of(Value value, const Readers& readers) {
  const Node* source = Graph::of(value).producer(value);
  return source && adds_equal_shapes(*source) && readers.only_one(value) ? source->inputs : std::vector{value};
}

std::vector<Value> fuse_into_sums(const Node& node, const NormForm& form, const Readers& readers) {
  const std::vector<Value> terms = terms_of(node.inputs[NormGradientSums::kDy], readers);
  if (terms.size() == 1) return {};
  std::vector<Value> inputs = node.inputs;
  inputs[NormGradientSums::kDy] = terms[0];
  inputs.push_back(terms[1]);
  return emit_all(NormGradientSums(form, true), inputs, node.scope);
}

// The shape of the convolution whose input's gradient this is, if nothing else reads it.
const ConvShape* convolution_behind(Value gradient, const Readers& readers) {
  const auto* convolution = made_by<Convolution>(gradient);
  const bool found =
      convolution && convolution->pass == Convolution::Pass::input_gradient && readers.only_one(gradient);
  return found ? &convolution->shape : nullptr;
}

std::vector<Value> fuse_into_gate(const Node& node, const Readers& readers) {
  const Graph& graph = Graph::of(node.inputs[0]);
  if (const ConvShape* shape = convolution_behind(node.inputs[0], readers); shape && shape->depthwise()) {
    const std::vector<Value> factors = graph.producer(node.inputs[0])->inputs;
    return emit_all(Gate({.masked = true, .depthwise = *shape}), {factors[0], factors[1], node.inputs.back()},
                    node.scope);
  }
  const auto is_product = [&](Value term) {
    const ConvShape* shape = convolution_behind(term, readers);
    return shape && shape->pointwise();
  };
  std::vector<Value> terms = terms_of(node.inputs[0], readers);
  if (is_product(terms.back())) std::swap(terms.front(), terms.back());

  Gate::Form form{.masked = true, .product = is_product(terms[0]), .adds = terms.size() == 2};
  std::vector<Value> inputs = form.product ? graph.producer(terms[0])->inputs : std::vector{terms[0]};
  const double flops = form.product ? graph.producer(terms[0])->op->flops() : 0;
  if (form.adds) {
    // A strided shortcut's gradient is mostly zeros, which need not be written.
    const auto* spread = made_by<PoolGradient>(terms[1]);
    const bool sparse = spread && spread->window.taps() == 1 && spread->window.strided();
    if (sparse) form.addend_pixels = spread->window;
    inputs.push_back(sparse ? graph.producer(terms[1])->inputs[0] : terms[1]);
  }
  inputs.push_back(node.inputs.back());
  return emit_all(Gate(form, flops), inputs, node.scope);
}

// As at a skip connection that leaves just before a pooling.
std::vector<Value> fuse_into_pool(const Node& node, const Readers& readers) {
  for (int i = 0; adds_equal_shapes(node) && i < 2; ++i) {
    const auto* pool = made_by<PoolGradient>(node.inputs[i]);
    if (!pool || pool->adds || !readers.only_one(node.inputs[i])) continue;
    Node source = *Graph::of(node.inputs[i]).producer(node.inputs[i]);
    source.inputs.insert(source.inputs.begin() + 1, node.inputs[1 - i]);
    return emit_all(PoolGradient(pool->kind, pool->window, true), source.inputs, source.scope);
  }
  return {};
}

}  // namespace

void fuse_gradients(Graph& graph) {
  rewrite(graph, [](const Node& node, const Readers& readers) -> std::vector<Value> {
    const auto* sums = dynamic_cast<const NormGradientSums*>(node.op.get());
    if (sums && sums->form.masked()) return fuse_into_sums(node, sums->form, readers);
    const auto* gate = dynamic_cast<const Gate*>(node.op.get());
    return gate && gate->form.masked ? fuse_into_gate(node, readers) : std::vector<Value>();
  });
  rewrite(graph, fuse_into_pool);
}

}  // namespace snug
