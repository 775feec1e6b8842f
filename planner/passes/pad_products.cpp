#include <algorithm>
#include <vector>

#include "snug/ops/conv/convolution.h"
#include "snug/ops/linear/matrix_product.h"
#include "snug/ops/loss/cross_entropy.h"
#include "snug/ops/move/concat.h"
#include "snug/ops/move/reshape.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"
#include "snug/runtime/arithmetic.h"

namespace snug {
namespace {

constexpr int64_t kRowAlignment = 8;  // 16 bytes

// With zeros after its end on the axis that is `back` from the last.
Value padded(Value x, int back, int64_t extent, const std::string& scope) {
  const int axis = type_of(x).rank() - 1 - back;
  const int64_t own = x.shape()[axis];
  return own == extent ? x : emit(Concat(axis, extent, {{0, own}}), {x}, scope);
}

// A stack of matrices may hold them end to end along one axis.
Value padded_stack(Value stack, const Size2& from, const Size2& to, const std::string& scope) {
  Shape shape = stack.shape();
  if (shape.size() == 3) stack = reshaped(stack, {shape[0], shape[1] / from.height, from.height, from.width}, scope);
  shape.end()[-2] = shape.end()[-2] / from.height * to.height;
  shape.back() = to.width;
  return reshaped(padded(padded(stack, 0, to.width, scope), 1, to.height, scope), shape, scope);
}

// Judged on the whole batch, so that the split has no say. A smaller one takes less time than the launches that pad it.
bool is_worth_padding(const Node& node, int64_t batch) {
  constexpr double kLeastFlops = 1 << 27;
  const Value result = node.outputs[0];
  const bool per_sample = samples_of(result) == Samples::leading_axis;
  const double splits = static_cast<double>(batch) / static_cast<double>(Graph::of(result).settings.samples);
  return is_half(result.dtype()) && node.op->flops() * (per_sample ? splits : 1) >= kLeastFlops;
}

std::vector<Value> pad_product(const Node& node, const MatrixProduct& product) {
  const ProductForm& from = product.form;
  ProductForm to = from;
  to.columns = round_up(from.columns, kRowAlignment);
  to.depth = round_up(from.depth, kRowAlignment);
  if (from.left_transposed || from.adds) return {};
  if (to.columns == from.columns && to.depth == from.depth) return {};

  const auto stored = [](const ProductForm& f) {
    return f.right_transposed ? Size2(f.columns, f.depth) : Size2(f.depth, f.columns);
  };
  std::vector inputs{padded(node.inputs[0], 0, to.depth, node.scope),
                     padded_stack(node.inputs[1], stored(from), stored(to), node.scope)};
  if (from.biased) inputs.push_back(padded(node.inputs[2], 0, to.columns, node.scope));
  TensorType result = product.result;
  result.shape.back() = to.columns;
  const Value wide = emit(MatrixProduct(to, result, product.name()), inputs, node.scope);
  return {to.columns == from.columns ? wide : emit(Section(result.rank() - 1, {0, from.columns}), {wide}, node.scope)};
}

// cuDNN pads any other convolution itself. One with few channels waits for memory, and a copy would only add to that.
std::vector<Value> pad_convolution(const Node& node, const Convolution& convolution) {
  constexpr int64_t kFewChannels = 32;
  const ConvShape& from = convolution.shape;
  ConvShape to = from;
  to.input_channels = round_up(from.input_channels, kRowAlignment);
  to.output_channels = round_up(from.output_channels, kRowAlignment);
  if (convolution.pass != Convolution::Pass::forward || !from.pointwise() ||
      std::min(from.input_channels, from.output_channels) < kFewChannels ||
      (to.input_channels == from.input_channels && to.output_channels == from.output_channels)) {
    return {};
  }
  const Value filters =
      padded(padded(node.inputs[1], 2, to.input_channels, node.scope), 3, to.output_channels, node.scope);
  const Value wide = emit(Convolution(convolution.pass, to, to.output_shape()),
                          {padded(node.inputs[0], 2, to.input_channels, node.scope), filters}, node.scope);
  if (to.output_channels == from.output_channels) return {wide};
  return {emit(Section(1, {0, from.output_channels}), {wide}, node.scope)};
}

// Logits may be the largest tensor of a step, so the loss reads them with their padding, and no copy is made.
std::vector<Value> read_padded_logits(const Node& node) {
  const Graph& graph = Graph::of(node.inputs[0]);
  TensorType logits = type_of(node.inputs[0]);
  Value cut = node.inputs[0];
  while (made_by<View>(cut)) cut = graph.producer(cut)->inputs[0];
  const auto* section = made_by<Section>(cut);
  if (!section || section->stretch.first > 0 || section->stretch.count != logits.channels()) return {};
  const Value wide = graph.producer(cut)->inputs[0];
  if (type_of(wide).strides()[section->axis] != 1) return {};
  logits.shape[standard_order(logits.rank()).back()] = wide.shape()[section->axis];
  std::vector<Value> inputs = node.inputs;
  inputs[0] = emit(View(logits), {wide}, node.scope);
  return Graph::of(wide).add(node.op, inputs, node.scope);
}

}  // namespace

void pad_products(Graph& graph, int64_t batch) {
  rewrite(graph, [&](const Node& node, const Readers& /*readers*/) -> std::vector<Value> {
    if (dynamic_cast<const CrossEntropy*>(node.op.get())) return read_padded_logits(node);
    if (!is_worth_padding(node, batch)) return {};
    if (const auto* product = dynamic_cast<const MatrixProduct*>(node.op.get())) return pad_product(node, *product);
    const auto* convolution = dynamic_cast<const Convolution*>(node.op.get());
    return convolution ? pad_convolution(node, *convolution) : std::vector<Value>();
  });
}

}  // namespace snug
