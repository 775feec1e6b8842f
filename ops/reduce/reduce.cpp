#include "snug/ops/reduce/reduce.h"

#include <algorithm>

#include "snug/ops/checks.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/math.h"
#include "snug/ops/move/concat.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/ops.h"

namespace snug {
namespace {

Scalar without_padding(const Scalar& x) { return where(leaf({.kind = Primitive::real}), x, 0); }

Value reduce_keeping_rank(Value x, const std::vector<bool>& axes, bool mean, DType dtype) {
  if (axes.empty()) return cast(x, dtype);
  if (!axes[0] || samples_of(x) != Samples::leading_axis) return emit(Sum({axes, dtype, mean}), {x});
  Graph& graph = Graph::of(x);
  const Value total = emit(Sum({axes, dtype, mean, true}), {x, graph.piece_info()});
  if (!mean) return total;
  // A gradient rule's mean covers the micro-batch alone.
  const Scalar count = leaf({.kind = graph.differentiating ? Primitive::samples : Primitive::batch_samples});
  return emit_formula({"mean", operand_at(0) / count, dtype, {.linearity = Linearity::all_inputs}}, {total});
}

Value reduce(Value x, const std::vector<int>& axes, bool mean, bool keep_axes) {
  const std::string_view name = mean ? "mean" : "sum";
  const Shape shape = x.shape();
  std::vector<bool> chosen(shape.size(), axes.empty());
  for (const int axis : axes) chosen[checked("", name, {x}, [&] { return axis_index(shape, axis); })] = true;
  Shape kept;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!chosen[axis] || keep_axes) kept.push_back(chosen[axis] ? 1 : shape[axis]);
  }
  return reshape(reduce_keeping_rank(x, chosen, mean, DType::f32), kept);
}

class SumOfTiles final : public TileReader {
 public:
  SumOfTiles(Node node, Sum::Form form, int axis, float scale)
      : node_(std::move(node)), form_(std::move(form)), axis_(axis), scale_(scale) {}

  void take(Value tile, Stretch /*stretch*/) override {
    node_.inputs[0] = tile;
    sums_.push_back(emit(Sum({form_.axes, DType::f32, false, form_.over_samples}), node_.inputs, node_.scope));
  }
  std::vector<Value> finish() override {
    const Value total = emit(Sum({form_.axes}), {emit_joined(sums_, axis_, node_.scope)}, node_.scope);
    if (!form_.mean) return {emit_cast(total, form_.dtype, node_.scope)};
    return {emit_formula({"mean", operand_at(0) * scale_, form_.dtype}, {total}, node_.scope)};
  }

 private:
  Node node_;
  Sum::Form form_;
  int axis_;
  float scale_;
  std::vector<Value> sums_;
};

}  // namespace

std::vector<TensorType> Sum::infer(Types inputs) const {
  Shape shape = inputs[0].shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = form.axes[axis] ? 1 : shape[axis];
  return {TensorType::ordered(shape, form.dtype, inputs[0].axes())};
}

Traits Sum::traits() const {
  return {.samples = form.over_samples ? std::optional(Samples::summed) : std::nullopt,
          .linearity = Linearity::all_inputs,
          .any_order = true,
          .wide_gradient = true};
}

float Sum::scale(const Shape& shape) const {
  int64_t count = 1;
  for (size_t axis = form.over_samples ? 1 : 0; axis < shape.size(); ++axis) count *= form.axes[axis] ? shape[axis] : 1;
  return form.mean ? 1 / static_cast<float>(count) : 1;
}

void Sum::gradient(Backprop& step) const {
  const TensorType x = type_of(step.input(0));
  const Scalar share = operand_at(0) * scale(x.shape);
  const std::string name = std::string(this->name()) + "_gradient";
  step.set(0, emit_formula({.name = name, .value = form.over_samples ? without_padding(share) : share, .result = x},
                           {step.gradient()}, step.scope()));
}

std::optional<TileRecipe> Sum::tile(const Node& node, const AxisPart& part) const {
  return form.axes[part.axis] ? std::nullopt : std::optional(TileRecipe{.inputs = first_part(node, part)});
}

// A tile of samples does not know which of them are padding.
std::shared_ptr<TileReader> Sum::tile_reader(const Node& node, int input, int axis) const {
  if (input > 0 || !form.axes[axis] || (axis == 0 && form.over_samples)) return nullptr;
  return std::make_shared<SumOfTiles>(node, form, axis, scale(node.inputs[0].shape()));
}

std::shared_ptr<const Loop> Sum::loop(Types inputs) const {
  const Scalar term = form.over_samples ? without_padding(operand_at(0)) : operand_at(0);
  return broadcast_loop(inputs[0], inputs, {term}, infer(inputs), scale(inputs[0].shape));
}

Value sum_to_shape(Value gradient, const Shape& shape, const std::string& scope) {
  const Shape full = gradient.shape();
  std::vector<bool> axes(full.size(), true);
  for (int back = 1; back <= std::ssize(shape); ++back) axes.end()[-back] = shape.end()[-back] == 1;
  if (element_count(shape) < element_count(full)) gradient = emit(Sum({axes}), {gradient}, scope);
  return reshaped(gradient, shape, scope);
}

Sum column_sums(const TensorType& x) {
  std::vector<bool> axes(x.rank(), true);
  axes[standard_order(x.rank()).back()] = false;
  return Sum({axes});
}

bool sums_columns(const Node& node) {
  const auto* sum = dynamic_cast<const Sum*>(node.op.get());
  if (!sum || sum->form.mean || sum->form.over_samples || sum->form.dtype != DType::f32) return false;
  const TensorType x = type_of(node.inputs[0]);
  return x.order.empty() && sum->form.axes == column_sums(x).form.axes;
}

Value sum(Value x, const std::vector<int>& axes, bool keep_axes) { return reduce(x, axes, false, keep_axes); }

Value mean(Value x, const std::vector<int>& axes, bool keep_axes) { return reduce(x, axes, true, keep_axes); }

Value global_avg_pool2d(Value x) {
  checked("", "global_avg_pool2d", {x}, [&] { expect_image(type_of(x)); });
  return reduce_keeping_rank(x, {false, false, true, true}, true, x.dtype());
}

}  // namespace snug
