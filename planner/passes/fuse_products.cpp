#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/linear/matrix_product.h"
#include "snug/ops/move/embedding.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/optimizer/state_writes.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"

namespace snug {
namespace {

// The product that makes `term`, with `addend` as one more input.
std::vector<Value> with_addend(Value term, Value addend, const Readers& readers) {
  const Graph& graph = Graph::of(term);
  Value made = term;
  while (readers.only_one(made) && made_by<View>(made)) made = graph.producer(made)->inputs[0];
  const auto* product = made_by<MatrixProduct>(made);
  if (!product || product->form.adds || !readers.only_one(made)) return {};
  Node source = *graph.producer(made);
  const auto viewed = [&](Value x, Value like) {
    return made == term ? x : emit(View(type_of(like)), {x}, source.scope);
  };
  source.inputs.insert(source.inputs.begin() + 2, viewed(addend, made));
  ProductForm form = product->form;
  form.adds = true;
  return {viewed(emit(MatrixProduct(form, product->result, product->name()), source.inputs, source.scope), term)};
}

std::vector<Value> fuse_addend(const Node& node, const Readers& readers) {
  if (!adds_equal_shapes(node)) return {};
  // The later term first, so that the earlier one's inputs need not wait.
  const int later = Graph::id(node.inputs[0]) < Graph::id(node.inputs[1]) ? 1 : 0;
  for (const int i : {later, 1 - later}) {
    if (std::vector<Value> fused = with_addend(node.inputs[i], node.inputs[1 - i], readers); !fused.empty())
      return fused;
  }
  return {};
}

}  // namespace

void fuse_addends(Graph& graph) { rewrite(graph, fuse_addend); }

void accumulate_in_place(Graph& graph) {
  const std::vector<int> readers = count_readers(graph);
  Value carry;
  for (Node& node : graph.take_nodes()) {
    const bool alone = dynamic_cast<const Accumulate*>(node.op.get()) && node.outputs.size() == 1 &&
                       readers[Graph::id(node.inputs[1])] == 1 &&
                       type_of(node.inputs[1]).elements() == type_of(node.inputs[0]).elements();
    const auto* product = alone ? made_by<MatrixProduct>(node.inputs[1]) : nullptr;
    const auto* rows = alone ? made_by<EmbeddingGradient>(node.inputs[1]) : nullptr;
    if (rows || (product && !product->form.adds && !product->form.biased)) {
      const Node source = *graph.producer(node.inputs[1]);
      if (rows) {
        node.op =
            std::make_shared<EmbeddingGradient>(EmbeddingGradient::Form{rows->form.count, rows->form.padding, 1, true});
      } else {
        node.op = std::make_shared<AccumulateProduct>(*product);
      }
      if (!carry) carry = emit(Carry(), {graph.piece_info()});
      node.inputs = {node.inputs[0], source.inputs[0], source.inputs[1], carry};
      node.scope = source.scope;
    }
    graph.restore(std::move(node));
  }
  prune(graph);
}

}  // namespace snug
