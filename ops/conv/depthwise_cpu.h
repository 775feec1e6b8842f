#pragma once

#include "snug/ops/conv/convolution.h"

// As matrix products, depthwise convolutions have one column each. These loops run along the channels instead.
namespace snug::cpu {

/// With many filters for each channel, the products are wide enough.
constexpr bool runs_depthwise(const ConvShape& shape) { return shape.depthwise() && shape.group_outputs() <= 16; }

Bytes depthwise_workspace(const ConvShape& shape, Convolution::Pass pass);
void run_depthwise(const ConvShape& shape, Convolution::Pass pass, const Call& call);

}  // namespace snug::cpu
