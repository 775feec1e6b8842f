#include "snug/ops/conv/convolution_sources.h"
#include "snug/ops/conv/depthwise.h"
#include "snug/ops/cuda/cublas.h"
#include "snug/ops/cuda/pixels.cuh"
#include "snug/ops/cuda/row_sweep.cuh"
#include "snug/ops/norm/gate.h"

namespace snug {
namespace {

using namespace cuda;

// With no mask it only sums dy.
template <typename T, bool Whole>
__global__ void __launch_bounds__(kThreads)
    gate_kernel(T* g, const T* dy, const T* addend, const __grid_constant__ FastWindow addend_pixels,
                const uint8_t* mask, Matrix matrix, float2* partial) {
  const Lane lane(matrix);
  Sums sums;
  struct Row {
    Vector<T> dy, addend;
    unsigned open;
  };
  const auto load = [&](int64_t row) {
    const auto from = [&](const T* tensor, int64_t at) {
      return Vector<T>::template load<Whole>(tensor + at * matrix.channels + lane.channel, lane.count);
    };
    const int64_t addend_row = addend ? addend_pixels.sampling_pixel(row) : -1;
    return Row{from(dy, row), addend_row < 0 ? Vector<T>() : from(addend, addend_row),
               mask ? mask[mask_index(matrix, lane, row)] : ~0U};
  };
  if (lane.count > 0) {
    sweep<8 / sizeof(T), Direction::backward>(matrix.rows, load, [&](int64_t row, const Row& in) {
      Vector<T> result;
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        result.set(i, in.open >> i & 1 ? in.dy[i] + in.addend[i] : 0);
        sums.first[i] += result[i];
      }
      if (mask) result.template store<Whole>(g + row * matrix.channels + lane.channel, lane.count);
    });
  }
  sums.write(partial, matrix.channels);
}

DepthwiseKernel gated_depthwise(const ConvShape& shape, const Call& call) {
  return DepthwiseKernel({shape, Convolution::Pass::input_gradient, call.inputs[0].dtype, true});
}

}  // namespace

std::vector<std::string> Gate::cuda_sources(const Call& call, Context& context) const {
  if (const auto slim = slim_spec(call, context.architecture())) return {mma::slim::source_of(*slim)};
  if (!form.depthwise) return {};
  return {gated_depthwise(*form.depthwise, call).source()};
}

void Gate::run_cuda(const Call& call, Context& context) const {
  if (form.depthwise) {
    gated_depthwise(*form.depthwise, call).run(call, context);
    return;
  }
  if (const auto slim = slim_spec(call, context.architecture())) {
    SlimKernel(*slim).run(call, context, ending_data(call));
    return;
  }
  const Tensor& g = form.masked ? call.outputs[kGated] : call.inputs[0];
  const Tensor* addend = form.adds ? &call.inputs[form.addend_input()] : nullptr;
  const uint8_t* mask = form.masked ? call.inputs.back().as<uint8_t>() : nullptr;
  auto* partial = reinterpret_cast<float2*>(call.workspace.data());
  // An addend of g's size may share its buffer, so the product must take it in.
  const bool dense = addend && addend->shape == g.shape;
  if (form.product)
    multiply(context, g, call.inputs[0], call.inputs[1],
             {.addend = dense ? addend : nullptr, .workspace = call.workspace});
  if (form.product && dense) addend = nullptr;
  with_layout(g, [&]<typename T>(Tag<T>, auto whole) {
    const int slices = launch_sweep(context, gate_kernel<T, decltype(whole)::value>, g, g.as<T>(),
                                    (form.product ? g : call.inputs[0]).as<T>(), addend ? addend->as<T>() : nullptr,
                                    FastWindow(form.addend_pixels), mask, Matrix::of(g), partial);
    launch_totals(context, partial, slices, static_cast<int>(g.channels()), StoreSum{call.outputs[kSums].as<float>()});
  });
}

}  // namespace snug
