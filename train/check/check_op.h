#pragma once

#include "snug/ops/custom.h"
#include "snug/runtime/device.h"

namespace snug {

/// An input to try an op on. A few hundred elements are plenty.
struct OpInput {
  /// Of one sample, or of the whole tensor if it is `shared`.
  Shape shape;
  /// The values are uniform between these.
  float low = -1;
  float high = 1;
  /// The same for every sample, as a weight is.
  bool shared = false;
  /// False for an input that the op gives no gradient, such as a target.
  bool has_gradient = true;
  /// Above 0, the input is labels below this.
  int64_t classes = 0;
};

/// Runs the op on random inputs, and throws an Error that names the first of these to fail:
///  - it writes all of its output and nothing beside it, and gives the same bits when run again;
///  - its gradients match finite differences;
///  - padding changes nothing, and what it declares about samples, reach, working in place, FP16 and BF16 is true;
///  - if `device` is a GPU, all that holds there too, and the results match the CPU's.
void check_op(const CustomOp& op, const std::vector<OpInput>& inputs, const Device& device);

}  // namespace snug
