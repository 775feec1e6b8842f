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

Descriptor describe_window(const ConvShape& s) {
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, std::vector{CUDNN_DATA_FLOAT})
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, std::vector{CUDNN_CROSS_CORRELATION})
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2})
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {s.y.padding, s.x.padding})
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {s.y.padding, s.x.padding})
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {s.y.dilation, s.x.dilation})
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {s.y.stride, s.x.stride})
      .finalize();
}

Descriptor describe_pass(const Convolution& op, DType dtype) {
  const ConvShape& s = op.shape;
  // cuDNN infers the groups from the filters' channels.
  const Shape x{s.samples, s.input_channels, s.y.input, s.x.input};
  const Shape w{s.output_channels, s.group_inputs(), s.y.kernel, s.x.kernel};
  const Shape y{s.samples, s.output_channels, s.y.output, s.x.output};
  const auto pass = static_cast<size_t>(op.pass);
  const std::array shapes = std::array{std::array{x, w, y}, std::array{y, w, x}, std::array{y, x, w}}[pass];

  const PassNames& names = kPasses[pass];
  Descriptor operation(names.operation);
  for (int id = 0; id < 3; ++id) operation.set_parts(names.tensors[id], {describe_tensor(id, shapes[id], dtype)});
  return operation.set_parts(names.convolution, {describe_window(s)})
      .set(names.alpha, CUDNN_TYPE_FLOAT, std::vector{1.0F})
      .set(names.beta, CUDNN_TYPE_FLOAT, std::vector{0.0F})
      .finalize();
}

}  // namespace

std::unique_ptr<KernelSource> cudnn_convolutions(Context& context, const Convolution& op, DType dtype, bool fallback) {
  return cudnn_engines(
      context, [&op, dtype] { return std::vector{describe_pass(op, dtype)}; }, dtype, fallback);
}

}  // namespace snug::cuda
