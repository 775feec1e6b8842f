#include <algorithm>
#include <map>

#include "snug/ops/elementwise/dropout.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/norm/layer_norm.h"
#include "snug/ops/reduce/reduce.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"

namespace snug {
namespace {

// Takes an op's readers into it. It stays where it is, since its other outputs may be read before them.
class Absorber {
 public:
  explicit Absorber(Graph& graph) : graph_(graph), nodes_(graph.nodes()) {
    for (size_t i = 0; i < nodes_.size(); ++i) {
      for (const Value input : nodes_[i].inputs) readers_[Graph::id(input)].push_back(i);
    }
  }

  std::vector<Value> operator()(const Node& node, const Readers& /*readers*/) {
    if (const auto done = replacements_.find(Graph::id(node.outputs[0])); done != replacements_.end())
      return {done->second};
    return dynamic_cast<const LayerNormGradient*>(node.op.get()) ? extend_norm(node) : std::vector<Value>();
  }

 private:
  template <typename Test>
  const Node* reader(Value value, const Test& test) {
    for (const size_t i : readers_[Graph::id(value)]) {
      if (test(nodes_[i])) return &nodes_[i];
    }
    return nullptr;
  }

  void replace(const Node& node, Value value) { replacements_[Graph::id(node.outputs[0])] = value; }

  // The other term of the sum that alone reads `value`, if that has been made by now.
  Value ready_addend(Value value) {
    const std::vector<size_t>& readers = readers_[Graph::id(value)];
    if (readers.size() != 1 || !adds_equal_shapes(nodes_[readers[0]])) return {};
    const std::vector<Value>& terms = nodes_[readers[0]].inputs;
    const Value other = terms[terms[0] == value ? 1 : 0];
    if (const auto done = replacements_.find(Graph::id(other)); done != replacements_.end()) return done->second;
    return graph_.producer(other) ? other : Value();
  }

  std::vector<Value> extend_norm(const Node& node) {
    using G = LayerNormGradient;
    const Value addend = ready_addend(node.outputs[G::kDx]);
    const Node* sum = addend ? reader(node.outputs[G::kDx], adds_equal_shapes) : &node;
    const Node* dropout =
        reader(sum->outputs[0], [](const Node& n) { return dynamic_cast<const Dropout*>(n.op.get()) != nullptr; });
    const Node* sums = reader((dropout ? dropout : sum)->outputs[0], sums_columns);

    G::Form form{.adds = sum != &node, .sums = sums != nullptr};
    std::vector<Value> inputs = node.inputs;
    if (addend) inputs.push_back(addend);
    if (dropout) {
      form.dropout = dynamic_cast<const Dropout&>(*dropout->op).mask;
      inputs.push_back(graph_.piece_info());
    }
    std::vector<Value> results = emit_all(G(form), inputs, node.scope);
    replace(*sum, results[G::kDx]);
    if (dropout) replace(*dropout, results[G::kDropped]);
    if (sums) replace(*sums, reshaped(results.back(), sums->outputs[0].shape(), node.scope));
    return results;
  }

  Graph& graph_;
  std::vector<Node> nodes_;  // as they were
  std::map<int, std::vector<size_t>> readers_;
  std::map<int, Value> replacements_;
};

}  // namespace

void fuse_row_gradients(Graph& graph) {
  const auto is_norm = [](const Node& node) {
    return dynamic_cast<const LayerNormGradient*>(node.op.get()) != nullptr;
  };
  if (std::ranges::any_of(graph.nodes(), is_norm)) rewrite(graph, Absorber(graph));
}

}  // namespace snug
