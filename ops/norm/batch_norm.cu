#include "snug/ops/norm/norm_constants.cuh"
#include "snug/ops/optimizer/many_tensors.cuh"

namespace snug {
namespace {

using namespace cuda;

// Sums are taken around the first row, so that a large mean cannot swamp the variance in FP32.
template <typename T, bool Whole>
__global__ void __launch_bounds__(kThreads) statistics_kernel(const T* x, Matrix matrix, float2* partial) {
  const Lane lane(matrix);
  Sums sums;
  if (lane.count > 0) {
    const auto load = [&](int64_t row) {
      return Vector<T>::template load<Whole>(x + row * matrix.channels + lane.channel, lane.count);
    };
    const Vector<T> pivot = load(0);
    // Tuning has no real samples, and must see the whole time.
    const int64_t rows = matrix.real_rows() > 0 ? matrix.real_rows() : matrix.rows;
    sweep<16 / sizeof(T), Direction::backward>(rows, load, [&](int64_t, const Vector<T>& values) {
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        const float offset = values[i] - pivot[i];
        sums.first[i] += offset;
        sums.second[i] += offset * offset;
      }
    });
  }
  sums.write(partial, matrix.channels);
}

template <typename T>
struct FinishStatistics {
  float* mean;
  float* variance;
  const T* pivot;
  Matrix matrix;

  __device__ void operator()(int channel, float sum, float squares) const {
    const auto rows = static_cast<float>(matrix.real_rows());
    const float offset = sum / rows;
    mean[channel] = static_cast<float>(pivot[channel]) + offset;
    variance[channel] = rectify(fmaf(-offset, offset, squares / rows));
  }
};

template <typename T, bool Whole, bool Residual>
__global__ void __launch_bounds__(kThreads)
    apply_kernel(T* y, uint8_t* mask, Norm<T> norm, const T* residual, Matrix matrix, Activation relu) {
  const Lane lane(matrix);
  if (lane.count <= 0) return;
  const auto affine = LaneAffine::load<Whole>(norm, lane);
  struct Row {
    Vector<T> x, residual;
  };
  const auto load = [&](int64_t row) {
    const int64_t first = row * matrix.channels + lane.channel;
    return Row{Vector<T>::template load<Whole>(norm.x + first, lane.count),
               Residual ? Vector<T>::template load<Whole>(residual + first, lane.count) : Vector<T>()};
  };
  sweep<8 / sizeof(T), Direction::forward>(matrix.rows, load, [&](int64_t row, const Row& in) {
    Vector<T> result;
    unsigned open = 0;
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      const float value = Residual ? affine.apply(i, in.x[i]) + in.residual[i] : affine.apply(i, in.x[i]);
      open |= (relu.passes(value) ? 1U : 0U) << i;
      result.set(i, relu(value));
    }
    result.template store<Whole>(y + row * matrix.channels + lane.channel, lane.count);
    if (Residual && relu) mask[mask_index(matrix, lane, row)] = open;
  });
}

struct TrackChannel {
  static constexpr int kWidth = 1;
  const PieceInfo* piece;

  __device__ void operator()(const NormTrack::Operands& norm, int64_t channel, int) const {
    norm.move(channel, *piece);
  }
};

}  // namespace

void NormStatistics::run_cuda(const Call& call, Context& context) const {
  const Tensor& x = call.inputs[0];
  const Matrix matrix = Matrix::of(x, call.inputs[1].as<PieceInfo>());
  auto* partial = reinterpret_cast<float2*>(call.workspace.data());
  with_layout(x, [&]<typename T>(Tag<T>, auto whole) {
    const int slices =
        launch_sweep(context, statistics_kernel<T, decltype(whole)::value>, x, x.as<T>(), matrix, partial);
    launch_totals(context, partial, slices, matrix.channels,
                  FinishStatistics<T>{call.outputs[0].as<float>(), call.outputs[1].as<float>(), x.as<T>(), matrix});
  });
}

void NormTrack::run_cuda(const Call& call, Context& context) const {
  for_each_run(context, operands(call), TrackChannel{call.inputs.back().as<PieceInfo>()});
}

void NormApply::run_cuda(const Call& call, Context& context) const {
  const Tensor& x = call.inputs[kNormX];
  with_layout(x, [&]<typename T>(Tag<T>, auto whole) {
    constexpr bool kWhole = decltype(whole)::value;
    launch_sweep(context, form.residual ? apply_kernel<T, kWhole, true> : apply_kernel<T, kWhole, false>, x,
                 call.outputs[0].as<T>(), call.outputs.back().as<uint8_t>(), Norm<T>::of(call, form),
                 call.inputs.back().as<T>(), Matrix::of(x), form.relu);
  });
}

}  // namespace snug
