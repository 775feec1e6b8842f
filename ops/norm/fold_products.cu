#include "snug/ops/conv/convolution_sources.h"
#include "snug/ops/cuda/cublas.h"
#include "snug/ops/cuda/pixels.cuh"
#include "snug/ops/cuda/row_sweep.cuh"
#include "snug/ops/linear/teams/launches.h"
#include "snug/ops/linear/tiled_product.h"
#include "snug/ops/norm/fold.h"

// The fold's wide products: snug's own kernels where they run, and otherwise cuBLASLt with the epilogue as a pass of
// its own.
namespace snug {
namespace {

using namespace cuda;

// In place: y = relu(y * scales + bias), with zeros in the padding. The scales and the mask may be null.
template <typename T, bool Whole>
struct Epilogue {
  T* y;
  const float* scales;
  const float* bias;
  Activation relu;
  uint8_t* mask;
  Matrix matrix;

  __device__ void operator()(int64_t index) const {
    const auto at = PixelVector::at(index, matrix.channels);
    auto values = Vector<T>::template load<Whole>(y + at.first, at.count);
    const auto offset = Vector<float>::load<Whole>(bias + at.channel, at.count);
    const auto factor = Vector<float>::load<Whole>((scales ? scales : bias) + at.channel, at.count);
    unsigned open = 0;
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      const float value = at.number < matrix.real_rows() ? fmaf(values[i], scales ? factor[i] : 1, offset[i]) : 0;
      open |= (relu.passes(value) ? 1U : 0U) << i;
      values.set(i, relu(value));
    }
    values.template store<Whole>(y + at.first, at.count);
    if (mask) mask[index] = open;
  }
};

void finish(Context& context, const Tensor& y, const float* scales, const float* bias, Activation relu, uint8_t* mask,
            const PieceInfo* piece) {
  with_layout(y, [&]<typename T>(Tag<T>, auto whole) {
    for_each_index(context, pixel_vectors(y),
                   Epilogue<T, decltype(whole)::value>{y.as<T>(), scales, bias, relu, mask, Matrix::of(y, piece)});
  });
}

}  // namespace

std::vector<std::string> FoldedConvolution::cuda_sources(const Call& call, Context& context) const {
  if (const auto slim = slim_spec(call, context.architecture())) return {mma::slim::source_of(*slim)};
  return {};
}

void FoldedConvolution::run_cuda(const Call& call, Context& context) const {
  if (const auto slim = slim_spec(call, context.architecture())) {
    SlimKernel(*slim).run(call, context, ending_data(call));
    return;
  }
  const auto& in = call.inputs;
  const Tensor& y = call.outputs[0];
  const Tensor* residual = form_.residual ? &in[kResidual] : nullptr;
  uint8_t* mask = form_.relu ? call.outputs[1].as<uint8_t>() : nullptr;
  multiply(context, y, in[kX], in[kFilters],
           {.right_transposed = true, .addend = residual, .workspace = call.workspace});
  finish(context, y, nullptr, in[kBias].as<float>(), form_.relu, mask, nullptr);
}

std::vector<std::string> FoldInputGradient::cuda_sources(const Call& call, Context& context) const {
  if (const auto teams = mma::teams::spec_for(products(call), context.architecture()))
    return {mma::teams::source_of(*teams)};
  return {};
}

void FoldInputGradient::run_cuda(const Call& call, Context& context) const {
  const auto with_library = [&context](const Call& operands) {
    const TwoProducts p = products(operands);
    multiply(context, p.out, p.first_left, p.first_right, {.workspace = operands.workspace});
    finish(context, p.out, p.scales, p.constant, {}, nullptr, p.piece);
    multiply(context, p.out, p.left, p.right, {.addend = &p.out, .workspace = operands.workspace});
  };
  const TwoProducts p = products(call);
  const bool tiles = tiled_product_runs(context, p);
  const auto teams = mma::teams::spec_for(p, context.architecture());
  if (!teams) return tiles ? run_tiled(context, p) : with_library(call);
  // The teams' tiles are so large that few rows leave most of the card idle.
  context.run_tuned(tuning_key(name(), p.out.dtype, {{rows_}, shape_.inputs, shape_.outputs}), call, [&] {
    KernelSources sources;
    sources.push_back(source_of({"teams", [&context, spec = *teams](const Call& operands) {
                                   run_in_teams(context, spec, products(operands));
                                 }}));
    if (tiles)
      sources.push_back(
          source_of({"tiles", [&context](const Call& operands) { run_tiled(context, products(operands)); }}));
    sources.push_back(source_of({"library", with_library}));
    return sources;
  });
}

}  // namespace snug
