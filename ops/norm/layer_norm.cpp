#include "snug/ops/norm/layer_norm.h"

#include <algorithm>

#include "snug/ops/checks.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/norm/batch_norm.h"
#include "snug/ops/reduce/batch_sums.h"
#include "snug/ops/transformer.h"
#include "snug/runtime/arithmetic.h"

namespace snug {

std::vector<TensorType> LayerNorm::infer(Types inputs) const {
  TensorType moments{inputs[0].shape};
  moments.shape.back() = 2;
  return {inputs[0], moments};
}

void LayerNorm::gradient(Backprop& step) const {
  const std::vector<Value> results =
      emit_all(LayerNormGradient({}), {step.gradient(), step.input(0), step.input(1), step.output(1)}, step.scope());
  for (const int i : {0, 1, 2}) step.set(i, results[i]);
}

int64_t LayerNormGradient::slices(const TensorType& x) { return std::min<int64_t>(160, ceil_div(x.rows(), 16)); }

std::vector<TensorType> LayerNormGradient::infer(Types inputs) const {
  std::vector results{inputs[kX], inputs[kGamma], inputs[kGamma]};
  if (form_.dropout) results.push_back(inputs[kX]);
  if (form_.sums) results.push_back(inputs[kGamma]);
  return results;
}

Traits LayerNormGradient::traits() const {
  Traits traits{.overwrites = {{kDx, kDy}, {kDx, kX}}};
  if (form_.adds) traits.overwrites.push_back({kDx, kAddend});
  if (form_.dropout) traits.overwrites.push_back({kDropped, kX});
  return traits;
}

// On a GPU: a GroupCorrection for each row, and then two pairs of partial sums for each slice and channel.
Bytes LayerNormGradient::workspace(Types inputs, const DeviceProfile& device) const {
  const TensorType& x = inputs[kX];
  return device.gpu ? inputs[kMoments].bytes() + 4 * slices(x) * inputs[kGamma].bytes() : partial_sums_bytes(x, device);
}

Value layer_norm(const Scope& scope, Value x, const LayerNormOptions& options) {
  checked(scope.path(), "layer_norm", {x}, [&] {
    expect_float(type_of(x));
    axis_within_sample(x, -1);
    expect_epsilon(options.epsilon);
  });
  const Shape shape = x.shape();
  const Value gamma = scope.parameter("weight", {shape.back()}, Init::constant(1));
  const Value beta = scope.parameter("bias", {shape.back()}, Init::constant(0));
  return reshaped(emit(LayerNorm(options.epsilon), {as_rows(whole(x, "layer_norm")), gamma, beta}, scope.path()),
                  shape);
}

}  // namespace snug
