#include <cmath>
#include <vector>

#include "snug/ops/checks.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/ops.h"

namespace snug {

Value normalize(Value bytes, const NormalizeOptions& options) {
  std::vector<float> scales;
  std::vector<float> shifts;
  checked("", "normalize", {bytes}, [&] {
    for (size_t channel = 0; channel < options.mean.size(); ++channel) {
      if (!(options.deviation[channel] > 0)) reject("each deviation must be positive");
      if (!std::isfinite(options.mean[channel])) reject("each mean must be finite");
      scales.push_back(1 / (255 * options.deviation[channel]));
      shifts.push_back(-options.mean[channel] / options.deviation[channel]);
    }
    const TensorType image = type_of(bytes);
    if (image.dtype != DType::u8 || image.rank() != 4 || image.channels() != 3)
      reject("needs uint8 [samples,3,height,width], not {} {}", to_string(image.dtype), to_string(image.shape));
  });
  Graph& graph = Graph::of(bytes);
  return emit_formula({"normalize", fma(operand_at(0), operand_at(1), operand_at(2)), graph.settings.precision},
                      {bytes, graph.root().constant({3, 1, 1}, scales), graph.root().constant({3, 1, 1}, shifts)});
}

}  // namespace snug
