#include "snug/planner/passes/linear_layers.h"

#include <algorithm>
#include <sstream>

#include "snug/ops/linear/matrix_product.h"

namespace snug {
namespace {

bool is_numeral(const std::string& part) { return part.find_first_not_of("0123456789") == std::string::npos; }

// torchvision names some blocks "encoder_layer_3".
bool lies_in_numbered_scope(const std::string& name) {
  std::istringstream scopes(name.substr(0, name.rfind('.') + 1));
  for (std::string scope; std::getline(scopes, scope, '.');) {
    if (is_numeral(scope.substr(scope.rfind('_') + 1))) return true;
  }
  return false;
}

}  // namespace

std::optional<LinearLayer> linear_layer_of(const Node& node) {
  const auto* product = dynamic_cast<const MatrixProduct*>(node.op.get());
  if (!product || product->form.count > 1 || samples_of(node.inputs[0]) != Samples::leading_axis) return std::nullopt;
  const Graph& graph = Graph::of(node.inputs[0]);
  Value weight = node.inputs[1];
  while (const Node* maker = graph.producer(weight)) {
    if (!maker->op->traits().casts && !maker->op->traits().view) return std::nullopt;
    weight = maker->inputs[0];
  }
  const State& state = graph.states()[graph.info(weight).state];
  const ProductForm& form = product->form;
  const Shape stored = form.right_transposed ? Shape{form.columns, form.depth} : Shape{form.depth, form.columns};
  if (state.role != Role::parameter || state.tuning == Tuning::adapter || !state.name.ends_with(".weight") ||
      state.type.shape != stored)
    return std::nullopt;
  return LinearLayer{state.name.substr(0, state.name.rfind('.')), !form.right_transposed};
}

std::vector<LinearLayer> linear_layers(const Graph& graph) {
  std::vector<LinearLayer> layers;
  for (const Node& node : graph.nodes()) {
    if (const auto layer = linear_layer_of(node))
      layers.emplace_back(*layer).in_block = lies_in_numbered_scope(layer->name);
  }
  if (std::ranges::none_of(layers, &LinearLayer::in_block)) {
    for (LinearLayer& layer : layers) layer.in_block = layer.name != layers.back().name;
  }
  return layers;
}

}  // namespace snug
