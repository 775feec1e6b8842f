#include "snug/ops/conv/convolution_sources.h"
#include "snug/ops/conv/depthwise.h"
#include "snug/ops/cuda/row_sweep.cuh"
#include "snug/ops/norm/measured_convolution.h"

namespace snug {
namespace {

using namespace cuda;

struct FinishMoments {
  float* mean;
  float* variance;
  Matrix matrix;

  __device__ void operator()(int channel, double sum, double squares) const {
    const auto rows = static_cast<double>(matrix.real_rows());
    mean[channel] = static_cast<float>(sum / rows);
    variance[channel] = rectify(static_cast<float>((squares - sum * (sum / rows)) / rows));
  }
};

void add_up_moments(Context& context, const Call& call, int parts) {
  using enum MeasuredConvolution::Output;
  const Matrix matrix = Matrix::of(call.outputs[kY], call.inputs[2].as<PieceInfo>());
  launch_totals(context, reinterpret_cast<const double2*>(call.workspace.data()), parts, matrix.channels,
                FinishMoments{call.outputs[kMean].as<float>(), call.outputs[kVariance].as<float>(), matrix});
}

DepthwiseKernel measured_depthwise(const ConvShape& shape, const Call& call) {
  return DepthwiseKernel({.shape = shape, .dtype = call.inputs[0].dtype, .measured = true});
}

}  // namespace

std::vector<std::string> MeasuredConvolution::cuda_sources(const Call& call, Context& context) const {
  std::vector<std::string> sources = convolution_.cuda_sources(convolving(call), context);
  if (convolution_.shape.depthwise()) sources.push_back(measured_depthwise(convolution_.shape, call).source());
  if (const auto slim = slim_spec(call, context.architecture())) sources.push_back(mma::slim::source_of(*slim));
  return sources;
}

Kernel MeasuredConvolution::kernel_for_both(const Call& call, Context& context) const {
  if (convolution_.shape.depthwise()) {
    return [&context, kernel = measured_depthwise(convolution_.shape, call)](const Call& operands) {
      add_up_moments(context, operands, kernel.run(operands, context));
    };
  }
  const auto spec = slim_spec(call, context.architecture());
  if (!spec) return {};
  return [&context, kernel = SlimKernel(*spec)](const Call& operands) {
    add_up_moments(context, operands, kernel.run(operands, context, ending_data(operands)));
  };
}

void MeasuredConvolution::run_cuda(const Call& call, Context& context) const {
  context.run_tuned(tuning_key(name(), call.inputs[0].dtype, convolution_.shape), call, [&] {
    const auto apart = [&context, convolution = convolution_](const Call& operands) {
      convolution.run_cuda(convolving(operands), context);
      NormStatistics().run_cuda(measuring(operands), context);
    };
    KernelSources sources;
    sources.push_back(source_of({"apart", apart}));
    sources.push_back(source_of({"together", kernel_for_both(call, context)}));
    return sources;
  });
}

}  // namespace snug
