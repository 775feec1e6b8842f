#include "snug/ops/cuda/kernel.cuh"
#include "snug/ops/reduce/reduce.h"

namespace snug {
namespace {

using namespace cuda;

// A block sums one slice of the axis for blockDim.x * Width inner positions, and writes out[outer][slice][inner].
template <typename Out, typename In, int Width>
__global__ void __launch_bounds__(kThreads) reduce_kernel(Out* out, const In* in, Axis axis, const PieceInfo* piece) {
  __shared__ float shared[Width][kThreads];
  const int64_t bands = (axis.inner / Width + blockDim.x - 1) / blockDim.x;
  const int64_t outer = quotient(blockIdx.x, bands);
  const int64_t column = ((blockIdx.x - outer * bands) * blockDim.x + threadIdx.x) * Width;
  const int64_t extent = axis.real_extent(*piece);
  float sums[Width] = {};
  if (column < axis.inner) {
#pragma unroll 8
    for (int64_t row = blockIdx.y * blockDim.y + threadIdx.y; row < extent; row += gridDim.y * blockDim.y) {
      const In* source = in + (outer * axis.extent + row) * axis.inner + column;
      const auto values = Vector<In>::template load<Width == kVector>(source, Width);
#pragma unroll
      for (int i = 0; i < Width; ++i) sums[i] += values[i];
    }
  }
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
#pragma unroll
  for (int i = 0; i < Width; ++i) shared[i][thread] = sums[i];
  for (unsigned half = blockDim.y / 2; half > 0; half /= 2) {
    __syncthreads();
    for (int i = 0; i < Width && threadIdx.y < half; ++i) shared[i][thread] += shared[i][thread + half * blockDim.x];
  }
  if (threadIdx.y > 0 || column >= axis.inner) return;
  Out* target = out + (outer * gridDim.y + blockIdx.y) * axis.inner + column;
  for (int i = 0; i < Width; ++i) target[i] = shared[i][thread] * axis.scale(*piece);
}

// A short axis is summed by one thread, so that a block reads long runs.
template <typename Out, typename In>
struct SumShortAxis {
  Out* out;
  const In* in;
  Axis axis;
  const PieceInfo* piece;

  __device__ void operator()(int64_t index) const {
    const In* column = in + index + quotient(index, axis.inner) * (axis.extent - 1) * axis.inner;
    const int64_t extent = axis.real_extent(*piece);
    float sum = 0;
#pragma unroll 8
    for (int64_t row = 0; row < extent; ++row) sum += static_cast<float>(column[row * axis.inner]);
    out[index] = sum * axis.scale(*piece);
  }
};

template <typename Out, typename In>
void reduce(Context& context, Out* out, const In* in, const Axis& axis, int64_t slices, const PieceInfo* piece) {
  if (axis.extent <= 64)
    return for_each_index(context, axis.outer * axis.inner, SumShortAxis<Out, In>{out, in, axis, piece});
  // Vectors leave fewer threads, which only an axis long enough to slice can spare.
  const bool vectors = axis.inner % kVector == 0 && slices > 1;
  const int64_t columns = vectors ? axis.inner / kVector : axis.inner;
  const int lanes = lanes_for(columns, vectors ? 8 : 32);
  const dim3 blocks(axis.outer * ceil_div(columns, lanes), slices);
  launch(context, vectors ? reduce_kernel<Out, In, kVector> : reduce_kernel<Out, In, 1>,
         {blocks, dim3(lanes, kThreads / lanes)}, out, in, axis, piece);
}

template <typename Out, typename In, bool Whole>
struct RepeatVector {
  Out* out;
  const In* in;
  Axis axis;
  const PieceInfo* piece;

  __device__ void operator()(int64_t index) const {
    const int64_t vectors = (axis.inner + kVector - 1) / kVector;
    const int64_t row = quotient(index, vectors);
    const int64_t outer = quotient(row, axis.extent);
    const int64_t column = (index - row * vectors) * kVector;
    const auto count = static_cast<int>(std::min<int64_t>(axis.inner - column, +kVector));
    const bool real = row - outer * axis.extent < axis.real_extent(*piece);
    const float scale = axis.scale(*piece);
    const auto x = Vector<In>::template load<Whole>(in + outer * axis.inner + column, count);
    Vector<Out> result;
#pragma unroll
    for (int i = 0; i < kVector; ++i) result.set(i, real ? x[i] * scale : 0);
    result.template store<Whole>(out + row * axis.inner + column, count);
  }
};

}  // namespace

void Reduce::run_cuda(const Call& call, Context& context) const {
  const auto* piece = call.inputs[1].as<PieceInfo>();
  const int64_t parts = slices(axis_);
  with_floats(call.inputs[0].dtype, result_.dtype, [&]<typename In, typename Out>(Tag<In>, Tag<Out>) {
    Out* out = call.outputs[0].as<Out>();
    if (parts == 1) return reduce(context, out, call.inputs[0].as<In>(), axis_, 1, piece);
    auto* partial = reinterpret_cast<float*>(call.workspace.data());
    reduce(context, partial, call.inputs[0].as<In>(), axis_, parts, piece);
    reduce(context, out, partial, {axis_.outer, parts, axis_.inner}, 1, piece);
  });
}

void Repeat::run_cuda(const Call& call, Context& context) const {
  with_floats(call.inputs[0].dtype, result_.dtype, [&]<typename In, typename Out>(Tag<In>, Tag<Out>) {
    with_flag(axis_.inner % kVector == 0, [&](auto whole) {
      const RepeatVector<Out, In, decltype(whole)::value> work{call.outputs[0].as<Out>(), call.inputs[0].as<In>(),
                                                               written(), call.inputs[1].as<PieceInfo>()};
      for_each_index(context, axis_.outer * axis_.extent * ceil_div(axis_.inner, kVector), work);
    });
  });
}

}  // namespace snug
