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

void MeasuredConvolution::run_together(const Call& call, Context& context) const {
  const int parts = convolution_.shape.depthwise()
                        ? measured_depthwise(convolution_.shape, call).run(call, context)
                        : run_slim(context, slim_spec(call, context.architecture()).value(), call, ending_data(call));
  const Matrix matrix = Matrix::of(call.outputs[kY], call.inputs[2].as<PieceInfo>());
  launch_totals(context, reinterpret_cast<const double2*>(call.workspace.data()), parts, matrix.channels,
                FinishMoments{call.outputs[kMean].as<float>(), call.outputs[kVariance].as<float>(), matrix});
}

void MeasuredConvolution::run_cuda(const Call& call, Context& context) const {
  context.run_tuned(tuning_key(name(), call.inputs[0].dtype, convolution_.shape), call, [&] {
    const auto together = [&context, op = *this](const Call& operands) { op.run_together(operands, context); };
    const auto apart = [&context, convolution = convolution_](const Call& operands) {
      convolution.run_cuda(convolving(operands), context);
      NormStatistics().run_cuda(measuring(operands), context);
    };
    KernelSources sources;
    sources.push_back(source_of({"apart", apart}));
    if (convolution_.shape.depthwise() || slim_spec(call, context.architecture()))
      sources.push_back(source_of({"together", together}));
    return sources;
  });
}

}  // namespace snug
