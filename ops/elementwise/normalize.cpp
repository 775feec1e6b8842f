#include "snug/ops/elementwise/normalize.h"

#include <cmath>

#include "snug/ops/checks.h"
#include "snug/ops/ops.h"

namespace snug {

std::vector<TensorType> Normalize::infer(Types inputs) const {
  const TensorType& image = inputs[0];
  if (image.dtype != DType::u8 || image.rank() != 4 || image.channels() != 3) {
    reject("needs uint8 [samples,3,height,width], not {} {}", to_string(image.dtype), to_string(image.shape));
  }
  return {{image.shape, dtype_}};
}

Value normalize(Value bytes, const NormalizeOptions& options) {
  Normalize::Rule rule{};
  for (size_t channel = 0; channel < rule.scale.size(); ++channel) {
    if (!(options.deviation[channel] > 0)) reject_op("", "normalize", {bytes}, "each deviation must be positive");
    if (!std::isfinite(options.mean[channel])) reject_op("", "normalize", {bytes}, "each mean must be finite");
    rule.scale[channel] = 1 / (255 * options.deviation[channel]);
    rule.shift[channel] = -options.mean[channel] / options.deviation[channel];
  }
  return emit(Normalize(rule, Graph::of(bytes).settings.precision), {bytes});
}

}  // namespace snug
