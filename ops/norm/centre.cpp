#include "snug/ops/norm/centre.h"

#include "snug/ops/conv/pool.h"
#include "snug/runtime/ir/backprop.h"

namespace snug {

std::vector<TensorType> Centre::infer(Types inputs) const {
  const int64_t channels = inputs[0].channels();
  return {
      {{pixels_.samples, channels, pixels_.y.output, pixels_.x.output}, inputs[0].dtype}, {{channels}}, {{channels}}};
}

void Centre::gradient(Backprop& step) const {
  if (norm_) return NormApply(*norm_).gradient(step);
  // Taking every other pixel is an average over windows of one.
  if (pixels_.strided()) return Pool(Pool::Kind::average, pixels_).gradient(step);
  step.set(0, step.gradient());
}

Bytes Centre::workspace(Types inputs, const DeviceProfile& device) const {
  return partial_sums_bytes(infer(inputs)[kCentred], device);
}

}  // namespace snug
