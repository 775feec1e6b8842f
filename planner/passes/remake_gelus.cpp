#include <map>

#include "snug/ops/elementwise/gelu.h"
#include "snug/ops/linear/matrix_product.h"
#include "snug/ops/reduce/column_sums.h"
#include "snug/planner/passes/rewrites.h"

namespace snug {
namespace {

bool is_gelu_gradient(const Node& node) {
  const auto* sums = dynamic_cast<const ColumnSums*>(node.op.get());
  return sums && sums->form == ColumnSums::Form::through_gelu;
}

// The x of the GELU whose result a weight's gradient reads, if it does.
Value gelu_input_behind(const Node& node) {
  const bool reads = dynamic_cast<const AccumulateProduct*>(node.op.get()) && made_by<Gelu>(node.inputs[2]);
  return reads ? Graph::of(node.inputs[2]).producer(node.inputs[2])->inputs[0] : Value();
}

}  // namespace

void remake_gelus(Graph& graph) {
  std::map<int, std::vector<Node>> waiting;  // by the x of each gradient still to come
  for (const Node& node : graph.nodes()) {
    if (is_gelu_gradient(node)) waiting[Graph::id(node.inputs[1])];
  }
  std::map<int, Value> moved;
  for (Node& node : graph.take_nodes()) {
    for (Value& input : node.inputs) input = moved.contains(Graph::id(input)) ? moved[Graph::id(input)] : input;
    const bool is_gradient = is_gelu_gradient(node);
    const auto products = waiting.find(Graph::id(is_gradient ? node.inputs[1] : gelu_input_behind(node)));
    if (products != waiting.end() && !is_gradient) {
      products->second.push_back(std::move(node));
      continue;
    }
    const std::vector<Node> ready =
        products == waiting.end() ? std::vector<Node>() : waiting.extract(products).mapped();
    if (ready.empty()) {
      graph.restore(std::move(node));
      continue;
    }
    const std::vector<Value> results = emit_all(ColumnSums(ColumnSums::Form::remaking_gelu), node.inputs, node.scope);
    for (const int i : {0, 1}) moved[Graph::id(node.outputs[i])] = results[i];
    for (Node product : ready) {
      product.inputs[2] = results[2];
      graph.restore(std::move(product));
    }
  }
}

}  // namespace snug
