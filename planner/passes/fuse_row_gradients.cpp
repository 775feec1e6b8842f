#include <map>

#include "snug/ops/elementwise/binary.h"
#include "snug/ops/elementwise/gelu.h"
#include "snug/ops/norm/layer_norm.h"
#include "snug/ops/reduce/column_sums.h"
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
    if (dynamic_cast<const LayerNormGradient*>(node.op.get())) return extend_norm(node);
    const Node* sums = dynamic_cast<const GeluGradient*>(node.op.get()) ? reader<ColumnSums>(node.outputs[0]) : nullptr;
    if (!sums) return {};
    const std::vector<Value> results = emit_all(ColumnSums(ColumnSums::Form::through_gelu), node.inputs, node.scope);
    replace(*sums, results[0]);
    replace(node, results[1]);
    return {results[1]};
  }

 private:
  template <typename OpType>
  const Node* reader(Value value) {
    for (const size_t i : readers_[Graph::id(value)]) {
      if (dynamic_cast<const OpType*>(nodes_[i].op.get())) return &nodes_[i];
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
    const Node* sum = addend ? reader<Binary>(node.outputs[G::kDx]) : &node;
    const Node* dropout = reader<Dropout>(sum->outputs[0]);
    const Node* sums = reader<ColumnSums>((dropout ? dropout : sum)->outputs[0]);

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
    if (sums) replace(*sums, results.back());
    return results;
  }

  Graph& graph_;
  std::vector<Node> nodes_;  // as they were
  std::map<int, std::vector<size_t>> readers_;
  std::map<int, Value> replacements_;
};

}  // namespace

void fuse_row_gradients(Graph& graph) { rewrite(graph, Absorber(graph)); }

}  // namespace snug
