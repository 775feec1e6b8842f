#include "snug/ops/reduce/softmax.h"

#include "snug/ops/checks.h"
#include "snug/ops/ops.h"
#include "snug/ops/reduce/batch_sums.h"
#include "snug/runtime/ir/tile.h"

namespace snug {
namespace {

Value normalise_exponentials(Value x, int axis, bool logarithm) {
  const std::string_view name = logarithm ? "log_softmax" : "softmax";
  axis = checked("", name, {x}, [&] { return axis_within_sample(x, axis); });
  return emit(Softmax(axis_of(type_of(x), axis), logarithm, false), {cast(whole(x, name), DType::f32)});
}

}  // namespace

std::string_view Softmax::name() const {
  if (backward_) return logarithm_ ? "log_softmax_gradient" : "softmax_gradient";
  return logarithm_ ? "log_softmax" : "softmax";
}

void Softmax::gradient(Backprop& step) const {
  step.set(0, emit(Softmax(axis_, logarithm_, true), {step.gradient(), step.output()}, step.scope()));
}

std::optional<TileRecipe> Softmax::tile(const Node& node, const AxisPart& part) const {
  const std::optional<Axis> axis = axis_in_tile(axis_, type_of(node.outputs[0]), part.axis, part.stretch.count);
  if (!axis) return std::nullopt;
  return TileRecipe{std::make_shared<Softmax>(*axis, logarithm_, backward_), same_parts(node, part)};
}

Softmax::Lines Softmax::lines(const Call& call) const {
  return {axis_, logarithm_, call.outputs[0].as<float>(), call.inputs[0].as<float>(),
          backward_ ? call.inputs[1].as<float>() : nullptr};
}

Value softmax(Value x, int axis) { return normalise_exponentials(x, axis, false); }

Value log_softmax(Value x, int axis) { return normalise_exponentials(x, axis, true); }

}  // namespace snug
