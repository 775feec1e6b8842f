#pragma once

#include <array>
#include <vector>

#include "snug/ops/conv/convolution.h"

namespace snug::testing {

struct ConvolutionPass {
  Convolution op;
  std::array<TensorType, 2> inputs;
};
std::vector<ConvolutionPass> passes_of(const ConvShape& shape, DType dtype);

/// A draw of groups, kernels, strides, dilations and paddings, as strips have them too, with few weights in each
/// filter.
ConvShape slim_shape(uint64_t seed);

}  // namespace snug::testing
