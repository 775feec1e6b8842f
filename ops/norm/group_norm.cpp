#include "snug/ops/norm/group_norm.h"

#include <algorithm>

#include "snug/ops/conv/spatial.h"
#include "snug/ops/dense.h"
#include "snug/ops/norm/batch_norm.h"
#include "snug/ops/reduce/batch_sums.h"
#include "snug/ops/reduce/reduce.h"

namespace snug {
namespace {

Bytes sample_sums_bytes(const TensorType& x) {
  return x.shape[0] * group_norm_slices(x) * x.channels() * 2 * size_of(DType::f32);
}

}  // namespace

int64_t group_norm_slices(const TensorType& x) { return std::max<int64_t>(1, norm_slices(x, true) / x.shape[0]); }

void GroupNorm::gradient(Backprop& step) const {
  const std::vector<Value> results =
      emit_all(GroupNormGradient(), {step.input(0), step.input(1), step.output(1), step.gradient()}, step.scope());
  step.set(0, results[0]);
  for (const int i : {1, 2}) step.set(i, sum_to_shape(results[i], step.input(i).shape(), step.scope()));
}

Bytes GroupNorm::workspace(Types inputs, const DeviceProfile& device) const {
  return device.gpu ? sample_sums_bytes(inputs[0]) : 0;
}

std::vector<TensorType> GroupNormGradient::infer(Types inputs) const {
  const TensorType each{{inputs[kX].shape[0], inputs[kX].channels()}};
  return {inputs[kX], each, each};
}

// The partial sums, and then a GroupCorrection for each GroupMoments.
Bytes GroupNormGradient::workspace(Types inputs, const DeviceProfile& device) const {
  return device.gpu ? sample_sums_bytes(inputs[kX]) + inputs[kMoments].bytes() : 0;
}

Value group_norm(const Scope& scope, Value x, const GroupNormOptions& options) {
  const Shape shape = x.shape();
  checked(scope.path(), "group_norm", {x}, [&] {
    expect_channels(type_of(x));
    if (options.groups < 1 || shape[1] % options.groups != 0) {
      reject("{} groups do not divide the channels of {}", options.groups, to_string(shape));
    }
    expect_epsilon(options.epsilon);
  });
  const Value gamma = scope.parameter("weight", {shape[1]}, Init::constant(1));
  const Value beta = scope.parameter("bias", {shape[1]}, Init::constant(0));
  const GroupNorm op(options.groups, options.epsilon);
  return reshape(emit(op, {as_image(whole(x, "group_norm")), gamma, beta}, scope.path()), shape);
}

}  // namespace snug
