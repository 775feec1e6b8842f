#include "snug/ops/cuda/row_sweep.cuh"
#include "snug/ops/elementwise/gelu.h"
#include "snug/ops/reduce/column_sums.h"

namespace snug {
namespace {

using namespace cuda;

template <typename T>
struct RowParts {
  Vector<T> dy;
  Vector<T> x;
};

template <typename T, bool Whole, bool ThroughGelu>
__global__ void __launch_bounds__(kThreads)
    column_sums_kernel(Matrix matrix, const T* dy, const T* x, T* dx, T* y, float2* partial) {
  const Lane lane(matrix);
  Sums sums;
  const auto load = [&](int64_t row) {
    const int64_t at = row * matrix.channels + lane.channel;
    RowParts<T> parts{Vector<T>::template load<Whole>(dy + at, lane.count)};
    if constexpr (ThroughGelu) parts.x = Vector<T>::template load<Whole>(x + at, lane.count);
    return parts;
  };
  const auto use = [&](int64_t row, RowParts<T> parts) {
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      if constexpr (ThroughGelu) {
        parts.dy.set(i, GeluGradient::of(parts.dy[i], parts.x[i]));
        parts.x.set(i, Gelu::of(parts.x[i]));
      }
      sums.first[i] += parts.dy[i];
    }
    if constexpr (ThroughGelu) {
      const int64_t at = row * matrix.channels + lane.channel;
      parts.dy.template store<Whole>(dx + at, lane.count);
      if (y) parts.x.template store<Whole>(y + at, lane.count);
    }
  };
  if (lane.count > 0) sweep<ThroughGelu ? 2 : 4, Direction::backward>(matrix.rows, load, use);
  sums.write(partial, matrix.channels);
}

}  // namespace

void ColumnSums::run_cuda(const Call& call, Context& context) const {
  const Tensor& dy = call.inputs[0];
  auto* partial = reinterpret_cast<float2*>(call.workspace.data());
  with_layout(dy, [&]<typename T, bool Whole>(Tag<T>, std::bool_constant<Whole>) {
    const auto kernel = form != Form::plain ? column_sums_kernel<T, Whole, true> : column_sums_kernel<T, Whole, false>;
    const int slices = launch_sweep(context, kernel, dy, Matrix::of(dy), dy.as<T>(), call.inputs.back().as<T>(),
                                    call.outputs[form == Form::plain ? 0 : 1].as<T>(),
                                    form == Form::remaking_gelu ? call.outputs[2].as<T>() : nullptr, partial);
    launch_totals(context, partial, slices, static_cast<int>(dy.channels()), StoreSum{call.outputs[0].as<float>()});
  });
}

}  // namespace snug
