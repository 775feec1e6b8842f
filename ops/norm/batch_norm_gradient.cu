#include "snug/ops/norm/norm_constants.cuh"

namespace snug {
namespace {

using namespace cuda;

template <typename T>
struct Incoming {
  const T* dy;
  const T* more_dy;  // may be null
  const uint8_t* mask;
  T* g;
};

template <typename T, bool Whole, bool Masked>
__global__ void __launch_bounds__(kThreads)
    sums_kernel(Norm<T> norm, Incoming<T> incoming, Matrix matrix, Activation relu, float2* partial) {
  const Lane lane(matrix);
  Sums sums;
  if (lane.count > 0) {
    const auto affine = LaneAffine::load<Whole>(norm, lane);
    struct Row {
      Vector<T> x, dy, more_dy;
      unsigned open;
    };
    const auto load = [&](int64_t row) {
      const auto from = [&](const T* tensor) {
        return Vector<T>::template load<Whole>(tensor + row * matrix.channels + lane.channel, lane.count);
      };
      if constexpr (!Masked)
        return Row{from(norm.x), from(incoming.dy)};
      else
        return Row{from(norm.x), from(incoming.dy), incoming.more_dy ? from(incoming.more_dy) : Vector<T>(),
                   incoming.mask[mask_index(matrix, lane, row)]};
    };
    sweep<(Masked ? 4 : 8) / sizeof(T), Direction::backward>(matrix.rows, load, [&](int64_t row, const Row& in) {
      Vector<T> behind;
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        if (Masked) behind.set(i, in.open >> i & 1 ? in.dy[i] + in.more_dy[i] : 0);
        const float g = Masked ? behind[i] : relu.passes(affine.apply(i, in.x[i])) ? in.dy[i] : 0;
        sums.first[i] += g * (in.x[i] - affine.mean[i]);
        sums.second[i] += g;
      }
      if (Masked) behind.template store<Whole>(incoming.g + row * matrix.channels + lane.channel, lane.count);
    });
  }
  sums.write(partial, matrix.channels);
}

struct FinishSums {
  float* dgamma;
  float* dbeta;
  const float* variance;
  float epsilon;

  __device__ void operator()(int channel, float products, float sum) const {
    dgamma[channel] = products * Affine::of(variance[channel], 1, epsilon).inverse_deviation;
    dbeta[channel] = sum;
  }
};

template <typename T, bool Whole>
__global__ void __launch_bounds__(kThreads) input_gradient_kernel(T* dx, NormGradient<T> in, Activation relu) {
  const Matrix& matrix = in.matrix;
  const Lane lane(matrix);
  if (lane.count <= 0) return;
  const auto constants = LaneGradient::load<Whole>(in, lane);
  struct Row {
    Vector<T> x, dy;
  };
  const auto load = [&](int64_t row) {
    const int64_t first = row * matrix.channels + lane.channel;
    return Row{Vector<T>::template load<Whole>(in.norm.x + first, lane.count),
               Vector<T>::template load<Whole>(in.dy + first, lane.count)};
  };
  sweep<8 / sizeof(T), Direction::forward>(matrix.rows, load, [&](int64_t row, const Row& loaded) {
    Vector<T> result;
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      const bool open = relu.passes(constants.affine.apply(i, loaded.x[i]));
      result.set(i, constants.dx(i, row, loaded.x[i], open ? loaded.dy[i] : 0));
    }
    result.template store<Whole>(dx + row * matrix.channels + lane.channel, lane.count);
  });
}

}  // namespace

void NormGradientSums::run_cuda(const Call& call, Context& context) const {
  const Tensor& x = call.inputs[kNormX];
  const Matrix matrix = Matrix::of(x);
  auto* partial = reinterpret_cast<float2*>(call.workspace.data());
  with_layout(x, [&]<typename T>(Tag<T>, auto whole) {
    constexpr bool kWhole = decltype(whole)::value;
    const Incoming<T> incoming{call.inputs[kDy].as<T>(), adds ? call.inputs[kMoreDy].as<T>() : nullptr,
                               form.masked() ? call.inputs[kMask].as<uint8_t>() : nullptr, call.outputs.back().as<T>()};
    const int slices =
        launch_sweep(context, form.masked() ? sums_kernel<T, kWhole, true> : sums_kernel<T, kWhole, false>, x,
                     Norm<T>::of(call, form), incoming, matrix, form.relu, partial);
    launch_totals(context, partial, slices, matrix.channels,
                  FinishSums{call.outputs[0].as<float>(), call.outputs[1].as<float>(),
                             call.inputs[kNormVariance].as<float>(), form.epsilon});
  });
}

void NormInputGradient::run_cuda(const Call& call, Context& context) const {
  const Tensor& x = call.inputs[kNormX];
  with_layout(x, [&]<typename T>(Tag<T>, auto whole) {
    launch_sweep(context, input_gradient_kernel<T, decltype(whole)::value>, x, call.outputs[0].as<T>(),
                 NormGradient<T>::of(call, form_), form_.relu);
  });
}

}  // namespace snug
