#include <algorithm>
#include <map>
#include <tuple>

#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/linear/matrix_product.h"
#include "snug/ops/move/concat.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"

namespace snug {
namespace {

struct ThinLayer {
  Value result;
  Value parameter;
};

// The weight of a linear layer that is so thin that it takes as long as reading its input, or an empty Value.
Value thin_weight(const Node& node) {
  constexpr int64_t kMostColumns = 128;
  constexpr int64_t kLeastNarrowing = 4;  // joining copies the weights and the results
  const auto* product = dynamic_cast<const MatrixProduct*>(node.op.get());
  if (!product) return {};
  const ProductForm& form = product->form;
  if (form.count > 1 || form.left_transposed || !form.right_transposed || form.adds || form.biased ||
      form.columns > std::min(kMostColumns, form.depth / kLeastNarrowing))
    return {};
  const Value weight = cast_source(node.inputs[1]) ? cast_source(node.inputs[1]) : node.inputs[1];
  const Graph& graph = Graph::of(weight);
  if (graph.producer(weight) || weight.shape() != Shape{form.columns, form.depth}) return {};
  const State& state = graph.states()[graph.info(weight).state];
  return state.role == Role::parameter && !state.frozen ? weight : Value();
}

// By the result of the first of each family.
std::map<int, std::vector<ThinLayer>> find_families(const Graph& graph) {
  std::map<std::tuple<int, Shape, float>, int> firsts;  // by input and scale
  std::map<int, std::vector<ThinLayer>> families;
  for (const Node& node : graph.nodes()) {
    const Value parameter = thin_weight(node);
    if (!parameter) continue;
    const Value result = node.outputs[0];
    const std::tuple key{Graph::id(graph.storage(node.inputs[0])), node.inputs[0].shape(),
                         made_by<MatrixProduct>(result)->form.scale};
    int& first = firsts.emplace(key, Graph::id(result)).first->second;
    if (families[first].size() == Concat::kMostParts) first = Graph::id(result);
    families[first].push_back({result, parameter});
  }
  std::erase_if(families, [](const auto& family) { return family.second.size() < 2; });
  return families;
}

// The results of all, from one product that stands where the first did.
std::vector<Value> joined_results(const Node& first, const std::vector<ThinLayer>& family) {
  const Graph& graph = Graph::of(first.inputs[0]);
  std::vector<Value> weights;
  weights.reserve(family.size());
  for (const ThinLayer& layer : family) {
    const std::string name = graph.states()[graph.info(layer.parameter).state].name;
    weights.push_back(emit_cast(layer.parameter, first.inputs[1].dtype(), name));
  }
  const Concat stacked = end_to_end(types_of(weights), 0);
  const auto& product = dynamic_cast<const MatrixProduct&>(*first.op);
  ProductForm form = product.form;
  TensorType type = product.result;
  type.shape.back() = form.columns = stacked.extent;
  const Value all = emit(MatrixProduct(form, type, product.name()),
                         {first.inputs[0], emit(stacked, weights, first.scope)}, first.scope);
  std::vector<Value> results;
  results.reserve(family.size());
  for (const Stretch& part : stacked.stretches)
    results.push_back(emit(Section(type.rank() - 1, part), {all}, first.scope));
  return results;
}

}  // namespace

void join_thin_products(Graph& graph) {
  const std::map<int, std::vector<ThinLayer>> families = find_families(graph);
  if (families.empty()) return;
  std::map<int, Value> parts;  // by the result that each replaces
  rewrite(graph, [&](const Node& node, const Readers& /*readers*/) {
    const int id = Graph::id(node.outputs[0]);
    if (const auto family = families.find(id); family != families.end()) {
      const std::vector<Value> results = joined_results(node, family->second);
      for (size_t i = 0; i < results.size(); ++i) parts[Graph::id(family->second[i].result)] = results[i];
    }
    return parts.contains(id) ? std::vector{parts.at(id)} : std::vector<Value>();
  });
}

}  // namespace snug
