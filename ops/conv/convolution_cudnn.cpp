#include <array>

#include "snug/ops/conv/convolution_sources.h"
#include "snug/ops/cuda/cudnn.h"

namespace snug::cuda {
namespace {

// cuDNN's names for one pass. The tensors are in the call's order: its two inputs, then its output.
struct PassNames {
  cudnnBackendDescriptorType_t operation;
  std::array<cudnnBackendAttributeName_t, 3> tensors;
  cudnnBackendAttributeName_t convolution, alpha, beta;
};

constexpr std::array<PassNames, 3> kPasses{{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
}};

// `first`, and then that figure of each axis that the window slides along.
Shape by_axis(const ConvShape& s, int WindowAxis::*figure, Shape first = {}) {
  if (s.volumetric()) first.push_back(s.z.*figure);
  first.insert(first.end(), {s.y.*figure, s.x.*figure});
  return first;
}

Descriptor describe_window(const ConvShape& s) {
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, std::vector{CUDNN_DATA_FLOAT})
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, std::vector{CUDNN_CROSS_CORRELATION})
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {s.volumetric() ? 3 : 2})
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, by_axis(s, &WindowAxis::padding))
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, by_axis(s, &WindowAxis::padding))
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, by_axis(s, &WindowAxis::dilation))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, by_axis(s, &WindowAxis::stride))
      .finalize();
}

// `s` is the shape of the op, or of a part of its channels.
Descriptor describe_pass(const Convolution& op, const ConvShape& s, DType dtype) {
  // cuDNN infers the groups from the filters' channels.
  const Shape x = by_axis(s, &WindowAxis::input, {s.samples, s.input_channels});
  const Shape w = by_axis(s, &WindowAxis::kernel, {s.output_channels, s.group_inputs()});
  const Shape y = by_axis(s, &WindowAxis::output, {s.samples, s.output_channels});
  const std::array<std::pair<Shape, int64_t>, 3> tensors{
      {{x, op.shape.input_channels}, {w, w[1]}, {y, op.shape.output_channels}}};
  constexpr std::array<std::array<int, 3>, 3> kOrders{{{0, 1, 2}, {2, 1, 0}, {2, 0, 1}}};
  const auto pass = static_cast<size_t>(op.pass);

  const PassNames& names = kPasses[pass];
  Descriptor operation(names.operation);
  for (int id = 0; id < 3; ++id) {
    const auto& [shape, pitch] = tensors[kOrders[pass][id]];
    operation.set_parts(names.tensors[id], {describe_tensor(id, shape, pitch, dtype)});
  }
  return operation.set_parts(names.convolution, {describe_window(s)})
      .set(names.alpha, CUDNN_TYPE_FLOAT, std::vector{1.0F})
      .set(names.beta, CUDNN_TYPE_FLOAT, std::vector{0.0F})
      .finalize();
}

}  // namespace

std::unique_ptr<KernelSource> cudnn_convolutions(Context& context, const Convolution& op, DType dtype, bool fallback) {
  return cudnn_engines(
      context, [&op, dtype] { return std::vector{describe_pass(op, op.shape, dtype)}; }, dtype, fallback);
}

std::unique_ptr<KernelSource> cudnn_bundle(Context& context, const Convolution& op, DType dtype) {
  return cudnn_engines(
      context, [&op, dtype] { return std::vector{describe_pass(op, op.shape.bundle(), dtype)}; }, dtype, false);
}

}  // namespace snug::cuda
