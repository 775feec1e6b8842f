#pragma once

#include "snug/ops/convolution.h"
#include "snug/runtime/cuda/context.h"

// The rival kernels for a convolution's pass.
namespace snug::cuda {

/// cuDNN's graph API: the engines that its heuristics favour, or with `fallback` the slow ones that take any shape.
std::unique_ptr<KernelSource> cudnn_convolutions(Context& context, const Convolution& op, DType dtype, bool fallback);

/// A plain kernel that needs no workspace, for when the libraries offer nothing.
std::unique_ptr<KernelSource> direct_convolution(Context& context, const Convolution& op);

}  // namespace snug::cuda
