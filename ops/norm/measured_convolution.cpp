#include "snug/ops/norm/measured_convolution.h"

#include <algorithm>

#include "snug/ops/norm/batch_norm.h"

namespace snug {

bool MeasuredConvolution::takes(const Convolution& convolution, DType dtype, int architecture) {
  if (convolution.pass != Convolution::Pass::forward) return false;
  return convolution.shape.depthwise() ||
         mma::slim::spec_for(convolution, dtype, architecture, {.measures = true}).has_value();
}

std::string_view MeasuredConvolution::name() const {
  return convolution_.shape.volumetric() ? "conv3d+batch_norm_statistics" : "conv2d+batch_norm_statistics";
}

std::vector<TensorType> MeasuredConvolution::infer(Types inputs) const {
  const TensorType y = convolution_.infer(inputs)[0];
  return {{{y.channels()}}, {{y.channels()}}, y};
}

Bytes MeasuredConvolution::workspace(Types inputs, const DeviceProfile& device) const {
  // Its partial sums are doubles.
  return std::max(convolution_.workspace(inputs, device), 2 * partial_sums_bytes(infer(inputs)[kY], device));
}

std::optional<mma::slim::Spec> MeasuredConvolution::slim_spec(const Call& call, int architecture) const {
  const Tensor& x = call.inputs[0];
  if (convolution_.shape.pointwise())
    return mma::slim::spec_for_product(x, call.outputs[kY], false, architecture, {.measures = true});
  return mma::slim::spec_for(convolution_, x.dtype, architecture, {.measures = true});
}

mma::slim::EndingData MeasuredConvolution::ending_data(const Call& call) {
  const Tensor& y = call.outputs[kY];
  return {.samples = &call.inputs[2].as<PieceInfo>()->samples,
          .sample_pixels = static_cast<int>(y.rows() / y.shape[0])};
}

Call MeasuredConvolution::convolving(const Call& call) {
  return {.inputs = {call.inputs[0], call.inputs[1]}, .outputs = {call.outputs[kY]}, .workspace = call.workspace};
}

Call MeasuredConvolution::measuring(const Call& call) {
  return {.inputs = {call.outputs[kY], call.inputs[2]},
          .outputs = {call.outputs[kMean], call.outputs[kVariance]},
          .workspace = call.workspace};
}

void MeasuredConvolution::run_cpu(const Call& call) const {
  convolution_.run_cpu(convolving(call));
  NormStatistics().run_cpu(measuring(call));
}

}  // namespace snug
