#include <fmt/format.h>

#include "snug/ops/conv/convolution_sources.h"
#include "snug/ops/conv/depthwise.h"
#include "snug/ops/cuda/cublas.h"

namespace snug {
namespace {

std::string describe(const WindowAxis& axis) {
  return fmt::format("{} k{} s{} p{} d{}", axis.input, axis.kernel, axis.stride, axis.padding, axis.dilation);
}

}  // namespace

std::string cuda::tuning_key(std::string_view op, DType dtype, const ConvShape& shape) {
  return fmt::format("{} {} n{} c{} k{} g{} [{}] [{}]{}", op, to_string(dtype), shape.samples, shape.input_channels,
                     shape.output_channels, shape.groups, describe(shape.y), describe(shape.x),
                     shape.volumetric() ? fmt::format(" depth [{}]", describe(shape.z)) : "");
}

std::vector<std::string> Convolution::cuda_sources(const Call& call, cuda::Context& context) const {
  const DType dtype = call.outputs[0].dtype;
  if (shape.depthwise()) return {cuda::DepthwiseKernel({shape, pass, dtype}).source()};
  const auto slim = mma::slim::spec_for(*this, dtype, context.architecture());
  return slim ? std::vector{mma::slim::source_of(*slim)} : std::vector<std::string>();
}

void Convolution::run_cuda(const Call& call, cuda::Context& context) const {
  const DType dtype = call.outputs[0].dtype;
  if (shape.depthwise()) {
    cuda::DepthwiseKernel({shape, pass, dtype}).run(call, context);
    return;
  }
  context.run_tuned(cuda::tuning_key(name(), dtype, shape), call, [&] {
    cuda::KernelSources sources;
    if (shape.pointwise())
      sources.push_back(cuda::cublas_products(context, {as_product(), dtype}, std::ssize(call.workspace)));
    sources.push_back(cuda::slim_convolution(context, *this, dtype));
    if (shape.bundled_groups() > 0) sources.push_back(cuda::bundled_convolutions(context, *this, dtype));
    for (const bool fallback : {false, true})
      sources.push_back(cuda::cudnn_convolutions(context, *this, dtype, fallback));
    sources.push_back(cuda::direct_convolution(context, *this));
    return sources;
  });
}

}  // namespace snug
