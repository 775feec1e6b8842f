#include "snug/ops/cuda/block_reduce.cuh"
#include "snug/ops/cuda/pixels.cuh"
#include "snug/ops/norm/centre.h"
#include "snug/ops/norm/norm_constants.cuh"

namespace snug {
namespace {

using namespace cuda;

// The rows that are centred. With no batch norm, `norm` holds only x.
template <typename T>
struct Source {
  Norm<T> norm;
  Activation relu;
  Matrix matrix;
  FastWindow pixels;
};

template <typename T, bool Whole>
class LaneSource {
 public:
  __device__ LaneSource(const Source<T>& source, const Lane& lane) : source_(source), lane_(lane) {
#pragma unroll
    for (int i = 0; i < kVector; ++i) affine_.at[i].scale = 1;
    if (source.norm.mean) affine_ = LaneAffine::load<Whole>(source.norm, lane);
  }

  __device__ Vector<T> load(int64_t row) const {
    const int64_t first = source_.pixels.sampled_pixel(row) * source_.matrix.channels + lane_.channel;
    return Vector<T>::template load<Whole>(source_.norm.x + first, lane_.count);
  }
  __device__ float value(int i, float x) const { return source_.relu(affine_.apply(i, x)); }

 private:
  const Source<T>& source_;
  Lane lane_;
  LaneAffine affine_{};
};

// A block takes eight channels.
template <typename T, bool Whole>
__global__ void __launch_bounds__(kThreads) pivot_kernel(float* pivot, const __grid_constant__ Source<T> source) {
  const Lane lane(source.matrix, blockIdx.x);
  const LaneSource<T, Whole> rows(source, lane);
  Vector<float> sums{};
#pragma unroll
  for (int turn = 0; turn < Centre::kPivotRows / kThreads; ++turn) {
    const Vector<T> x = rows.load(Centre::pivot_row(turn * kThreads + threadIdx.x, source.matrix.real_rows()));
#pragma unroll
    for (int i = 0; i < kVector; ++i) sums.at[i] += rows.value(i, x[i]) / Centre::kPivotRows;
  }
  block_reduce(sums);
  if (threadIdx.x == 0) sums.store<Whole>(pivot + lane.channel, lane.count);
}

template <typename T, bool Whole>
__global__ void __launch_bounds__(kThreads)
    centre_kernel(T* centred, const float* pivots, const __grid_constant__ Source<T> source, float2* partial) {
  const Matrix& matrix = source.matrix;
  const Lane lane(matrix);
  Sums sums;
  if (lane.count > 0) {
    const LaneSource<T, Whole> rows(source, lane);
    const auto pivot = lane.constants<Whole>(pivots);
    const int64_t real_rows = matrix.real_rows();
    sweep<8 / sizeof(T), Direction::forward>(
        matrix.rows, [&](int64_t row) { return rows.load(row); },
        [&](int64_t row, const Vector<T>& x) {
          Vector<T> result;
#pragma unroll
          for (int i = 0; i < kVector; ++i) {
            result.set(i, rows.value(i, x[i]) - pivot[i]);
          }
          if (row >= real_rows) result = {};
#pragma unroll
          for (int i = 0; i < kVector; ++i) sums.first[i] += result[i];
          result.template store<Whole>(centred + row * matrix.channels + lane.channel, lane.count);
        });
  }
  sums.write(partial, matrix.channels);
}

struct FinishMean {
  float* mean;
  Matrix matrix;

  __device__ void operator()(int channel, float sum, float) const {
    mean[channel] = sum / static_cast<float>(matrix.real_rows());
  }
};

}  // namespace

void Centre::run_cuda(const Call& call, Context& context) const {
  const Tensor& centred = call.outputs[kCentred];
  const Matrix matrix = Matrix::of(centred, call.inputs.back().as<PieceInfo>());
  auto* pivot = call.outputs[kPivot].as<float>();
  auto* partial = reinterpret_cast<float2*>(call.workspace.data());
  with_layout(centred, [&]<typename T>(Tag<T>, auto whole) {
    constexpr bool kWhole = decltype(whole)::value;
    const Source<T> source{norm_ ? Norm<T>::of(call, *norm_) : Norm<T>{call.inputs[0].as<T>()},
                           norm_ ? norm_->relu : Activation(), matrix, FastWindow(pixels_)};
    launch(context, pivot_kernel<T, kWhole>, {ceil_div(matrix.channels, kVector)}, pivot, source);
    const int slices =
        launch_sweep(context, centre_kernel<T, kWhole>, centred, centred.as<T>(), pivot, source, partial);
    launch_totals(context, partial, slices, matrix.channels, FinishMean{call.outputs[kMean].as<float>(), matrix});
  });
}

}  // namespace snug
