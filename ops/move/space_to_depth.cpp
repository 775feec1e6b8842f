#include "snug/ops/move/space_to_depth.h"

#include "snug/runtime/ir/backprop.h"

namespace snug {

std::vector<TensorType> SpaceToDepth::infer(Types inputs) const {
  if (inverse_) return {{{blocks_.samples, blocks_.channels, blocks_.y.input, blocks_.x.input}, inputs[0].dtype}};
  return {{{blocks_.samples, blocks_.packed_channels, blocks_.y.output, blocks_.x.output}, inputs[0].dtype}};
}

void SpaceToDepth::gradient(Backprop& step) const {
  step.set(0, emit(SpaceToDepth(blocks_, !inverse_), {step.gradient()}, step.scope()));
}

}  // namespace snug
