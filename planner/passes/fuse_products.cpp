#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <utility>

#include "snug/ops/conv/convolution.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/linear/matrix_product.h"
#include "snug/ops/move/embedding.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/optimizer/state_writes.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"

namespace snug {
namespace {

bool is_bare(const ProductForm& form) { return !form.adds && !form.biased && form.scale == 1; }

// The number by which the node multiplies its one input, if that is all it does.
std::optional<float> factor_of(const Node& node) {
  const auto* op = dynamic_cast<const Elementwise*>(node.op.get());
  if (!op || node.inputs.size() > 1 || type_of(node.inputs[0]) != type_of(node.outputs[0])) return std::nullopt;
  // A user's op may have any gradient.
  if (op->traits().linearity == Linearity::none && !Graph::of(node.inputs[0]).differentiating) return std::nullopt;
  const Scalar::Term& term = op->formula().term();
  if (term.kind != Primitive::multiply) return std::nullopt;
  for (const int i : {0, 1}) {
    const Scalar::Term& factor = term.arguments[i].term();
    // With a factor of 0 cuBLAS would not read the matrices, and so hide a NaN.
    if (factor.kind == Primitive::number && std::isnormal(factor.number) &&
        term.arguments[1 - i].term().kind == Primitive::operand)
      return factor.number;
  }
  return std::nullopt;
}

std::vector<Value> fuse_scale(const Node& node, const Readers& readers) {
  const std::optional<float> factor = factor_of(node);
  const auto* product = factor ? made_by<MatrixProduct>(node.inputs[0]) : nullptr;
  if (!product || !is_bare(product->form) || !readers.only_one(node.inputs[0])) return {};
  // A weight's gradient is better added straight to its accumulator.
  if (product->form.left_transposed) return {};
  const Node source = *Graph::of(node.inputs[0]).producer(node.inputs[0]);
  ProductForm form = product->form;
  form.scale = *factor;
  return {emit(MatrixProduct(form, product->result, product->name()), source.inputs, source.scope)};
}

// Only cuBLASLt can add, and for other numbers of channels cuDNN may have a far better kernel.
std::optional<MatrixProduct> product_behind(Value value) {
  constexpr int64_t kTile = 32;
  if (const auto* product = made_by<MatrixProduct>(value)) return *product;
  const auto* convolution = made_by<Convolution>(value);
  if (!convolution || convolution->pass != Convolution::Pass::input_gradient || !convolution->shape.pointwise())
    return std::nullopt;
  const ProductForm form = convolution->as_product();
  if (form.columns % kTile != 0 || form.depth % kTile != 0) return std::nullopt;
  return MatrixProduct(form, type_of(value), convolution->name());
}

// The product that makes `term`, with `addend` as one more input.
std::vector<Value> with_addend(Value term, Value addend, const Readers& readers) {
  const Graph& graph = Graph::of(term);
  Value made = term;
  while (readers.only_one(made) && made_by<View>(made)) made = graph.producer(made)->inputs[0];
  const std::optional<MatrixProduct> product = product_behind(made);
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

double flops_of(Value term) {
  const auto* product = made_by<MatrixProduct>(Graph::of(term).storage(term));
  return product ? product->flops() : 0;
}

std::vector<Value> fuse_addend(const Node& node, const Readers& readers) {
  if (!adds_equal_shapes(node)) return {};
  // The later term first, so that the earlier one's inputs need not wait.
  const int later = Graph::id(node.inputs[0]) < Graph::id(node.inputs[1]) ? 1 : 0;
  // But a far thinner product, such as an adapter's, has no arithmetic behind which to hide the reading.
  const bool is_thin =
      flops_of(node.inputs[later]) > 0 && 32 * flops_of(node.inputs[later]) <= flops_of(node.inputs[1 - later]);
  const int first = is_thin ? 1 - later : later;
  for (const int i : {first, 1 - first}) {
    if (std::vector<Value> fused = with_addend(node.inputs[i], node.inputs[1 - i], readers); !fused.empty())
      return fused;
  }
  return {};
}

// The products and embedding gradients that `value` is the sum of, by their nodes. False if it has any other term.
bool find_terms(Value value, const std::vector<int>& readers, std::vector<int>& terms) {
  const Graph& graph = Graph::of(value);
  const Node* node = graph.producer(value);
  if (!node || readers[Graph::id(value)] != 1) return false;
  const auto* product = made_by<MatrixProduct>(value);
  if (made_by<EmbeddingGradient>(value) || (product && is_bare(product->form))) {
    terms.push_back(graph.info(value).producer);
    return true;
  }
  const Traits traits = node->op->traits();
  const auto lies_alike = [&](Value input) {
    const TensorType type = type_of(input);
    return traits.view || TensorType{type.shape, value.dtype(), type.order} == type_of(value);
  };
  return (traits.adds || traits.casts || traits.view) && std::ranges::all_of(node->inputs, [&](Value input) {
           return lies_alike(input) && find_terms(input, readers, terms);
         });
}

// A Carry that keeps the state in every piece.
Value always_adding(Graph& graph) {
  std::vector<float> factors(sizeof(Carry::Factors) / sizeof(float), 1);
  return graph.root().constant({std::ssize(factors)}, factors);
}

// One link of a chain of writes to an accumulator.
struct Link {
  Value before;
  Value after;
  bool first = false;
};

std::map<int, Link> find_links(Graph& graph) {
  const std::vector<int> readers = count_readers(graph);
  std::map<int, Link> links;  // by node
  for (const Node& node : graph.nodes()) {
    std::vector<int> terms;
    if (!dynamic_cast<const Accumulate*>(node.op.get()) || node.outputs.size() != 1 ||
        type_of(node.inputs[1]).elements() != type_of(node.inputs[0]).elements() ||
        !find_terms(node.inputs[1], readers, terms)) {
      continue;
    }
    std::ranges::sort(terms);
    Value state = node.inputs[0];
    for (const int term : terms) {
      const Value after = term == terms.back() ? node.outputs[0] : graph.twin_of(node.outputs[0]);
      links[term] = {std::exchange(state, after), after, term == terms.front()};
    }
  }
  return links;
}

}  // namespace

void fuse_scales(Graph& graph) { rewrite(graph, fuse_scale); }

void fuse_addends(Graph& graph) { rewrite(graph, fuse_addend); }

void accumulate_in_place(Graph& graph) {
  const std::map<int, Link> links = find_links(graph);
  if (links.empty()) return;
  std::vector<Node> nodes = graph.take_nodes();
  Value carry;
  for (int index = 0; index < std::ssize(nodes); ++index) {
    Node& node = nodes[index];
    if (const auto found = links.find(index); found != links.end()) {
      const Link& link = found->second;
      if (const auto* rows = dynamic_cast<const EmbeddingGradient*>(node.op.get())) {
        node.op =
            std::make_shared<EmbeddingGradient>(EmbeddingGradient::Form{rows->form.count, rows->form.padding, 1, true});
      } else {
        node.op = std::make_shared<AccumulateProduct>(dynamic_cast<const MatrixProduct&>(*node.op));
      }
      if (!carry) carry = emit(Carry(), {graph.piece_info()});
      node.inputs = {link.before, node.inputs[0], node.inputs[1], link.first ? carry : always_adding(graph)};
      node.outputs = {link.after};
    } else if (graph.producer(node.outputs[0])) {
      continue;  // the Accumulate that its chain has replaced
    }
    graph.restore(std::move(node));
  }
  prune(graph);
}

}  // namespace snug
