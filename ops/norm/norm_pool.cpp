#include "snug/ops/norm/norm_pool.h"

#include "snug/ops/conv/pool.h"
#include "snug/runtime/ir/backprop.h"

namespace snug {

std::vector<TensorType> NormPool::infer(Types inputs) const {
  const std::vector<TensorType> pooled = Pool(Pool::Kind::max, window_).infer(inputs);
  return {pooled[0], pooled[0], pooled[1]};
}

void NormPool::gradient(Backprop& step) const {
  std::vector<Value> inputs{step.output(kWinners),  step.input(kNormMean), step.input(kNormVariance),
                            step.input(kNormGamma), step.input(kNormBeta), step.gradient()};
  // Only winners have a gradient, so the sums need only the pooled tensors.
  const std::vector<Value> sums = emit_all(NormGradientSums(form_), inputs, step.scope());
  step.set(kNormGamma, sums[0]);
  step.set(kNormBeta, sums[1]);

  inputs[kNormX] = step.input(kNormX);
  if (form_.batch_statistics) inputs.insert(inputs.end(), {sums[0], sums[1], step.piece_info()});
  inputs.push_back(step.output(kTaps));
  step.set(kNormX, emit(NormPoolGradient(form_, window_), inputs, step.scope()));
}

}  // namespace snug
