#pragma once

#include "snug/ops/cuda/kernel.cuh"
#include "snug/ops/norm/batch_norm.h"

// Kernels over a [rows][channels] matrix in which a thread keeps its 8 channels, and so its per-channel constants and
// sums, in registers. Just enough blocks to fill the card sweep the rows together.
namespace snug::cuda {

struct Matrix {
  int64_t rows;
  int channels;
  int64_t sample_rows;
  const PieceInfo* piece;  // null where padding needs no care

  static Matrix of(const Tensor& x, const PieceInfo* piece = nullptr) {
    return {x.rows(), static_cast<int>(x.channels()), x.rows() / x.shape[0], piece};
  }
  __device__ int64_t real_rows() const { return piece ? piece->samples * sample_rows : rows; }
};

/// The direction of a sweep. One that follows another over the same tensor turns back, to find its start in L2.
enum class Direction { forward, backward };

/// A thread's channels.
struct Lane {
  int channel;
  int count;  // 0 or less for an idle thread

  __device__ Lane(const Matrix& matrix, int vector)
      : channel(vector * kVector), count(min(kVector, matrix.channels - channel)) {}
  __device__ explicit Lane(const Matrix& matrix) : Lane(matrix, blockIdx.x * blockDim.x + threadIdx.x) {}

  template <bool Whole>
  __device__ Vector<float> constants(const float* per_channel) const {
    return Vector<float>::load<Whole>(per_channel + channel, count);
  }
};

/// Of the lane's byte in a ReLU's mask.
__device__ inline int64_t mask_index(const Matrix& matrix, const Lane& lane, int64_t row) {
  return row * ((matrix.channels + kVector - 1) / kVector) + lane.channel / kVector;
}

/// Calls `use(row, load(row))` for this thread's rows. Loads for `Depth` rows are in flight before the first is used.
template <int Depth, Direction Way, typename Load, typename Use>
__device__ void sweep(int64_t rows, const Load& load, const Use& use) {
  const int64_t tile_rows = Depth * blockDim.y;
  const int64_t tiles = quotient(rows + tile_rows - 1, tile_rows);
  for (int64_t turn = blockIdx.y; turn < tiles; turn += gridDim.y) {
    const int64_t first = (Way == Direction::forward ? turn : tiles - 1 - turn) * tile_rows + threadIdx.y;
    decltype(load(0)) loaded[Depth];
#pragma unroll
    for (int i = 0; i < Depth; ++i) loaded[i] = load(std::min(first + i * blockDim.y, rows - 1));
#pragma unroll
    for (int i = 0; i < Depth; ++i) {
      if (first + i * blockDim.y < rows) use(first + i * blockDim.y, loaded[i]);
    }
  }
}

/// Two sums per channel.
struct Sums {
  float first[kVector] = {};
  float second[kVector] = {};

  /// Adds up the block's threads, and writes partial[slice][channel]. Every thread must call it.
  __device__ void write(float2* partial, int channels) const {
    __shared__ float2 shared[kVector][kThreads + 1];
    const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
#pragma unroll
    for (int i = 0; i < kVector; ++i) shared[i][thread] = {first[i], second[i]};
    __syncthreads();
    const int channel = blockIdx.x * blockDim.x * kVector + thread;
    if (thread >= blockDim.x * kVector || channel >= channels) return;
    float2 total{};
#pragma unroll 8
    for (unsigned row = 0; row < blockDim.y; ++row) {
      const float2 part = shared[thread % kVector][row * blockDim.x + thread / kVector];
      total = {total.x + part.x, total.y + part.y};
    }
    partial[static_cast<int64_t>(blockIdx.y) * channels + channel] = total;
  }
};

/// How blocks share out a row that takes `threads`: evenly, which leaves few idle, and in whole 32-byte sectors.
struct Bands {
  int count;
  int lanes;

  static Bands of(int64_t threads, int most_lanes, int thread_bytes) {
    const int64_t lanes =
        std::min(threads, round_up(ceil_div(threads, ceil_div(threads, most_lanes)), 32 / thread_bytes));
    return {static_cast<int>(ceil_div(threads, lanes)), static_cast<int>(lanes)};
  }
};

/// Launches a sweep over `x`, and returns the number of slices that it has.
template <typename... Parameters, typename... Arguments>
int launch_sweep(Context& context, void (*kernel)(Parameters...), const TensorType& x, const Arguments&... arguments) {
  const auto [bands, lanes] = Bands::of(ceil_div(x.channels(), kVector), 32, sizeof(Vector<__half>));
  const auto slices =
      static_cast<int>(std::clamp<int64_t>(resident_blocks(context, kernel) / bands, 1, norm_slices(x, true)));
  launch(context, kernel, {dim3(bands, slices), dim3(lanes, kThreads / lanes)}, arguments...);
  return slices;
}

constexpr int kTotalChannels = 4;  // a block's; their partial sums are one 32-byte sector

template <typename Pair, typename Finish>
__global__ void __launch_bounds__(kThreads)
    total_kernel(const Pair* partial, int slices, int channels, const __grid_constant__ Finish finish) {
  __shared__ Pair shared[kThreads / 32][kTotalChannels];
  const int channel = blockIdx.x * kTotalChannels + threadIdx.x % kTotalChannels;
  Pair total{};
#pragma unroll 16
  for (int slice = threadIdx.x / kTotalChannels; slice < slices && channel < channels;
       slice += kThreads / kTotalChannels) {
    const Pair part = partial[static_cast<int64_t>(slice) * channels + channel];
    total = {total.x + part.x, total.y + part.y};
  }
  for (int apart = 16; apart >= kTotalChannels; apart /= 2) {
    total = {total.x + __shfl_down_sync(~0U, total.x, apart), total.y + __shfl_down_sync(~0U, total.y, apart)};
  }
  if (threadIdx.x % 32 < kTotalChannels) shared[threadIdx.x / 32][threadIdx.x % 32] = total;
  __syncthreads();
  if (threadIdx.x >= kTotalChannels || channel >= channels) return;
  for (int warp = 1; warp < kThreads / 32; ++warp)
    total = {total.x + shared[warp][threadIdx.x].x, total.y + shared[warp][threadIdx.x].y};
  finish(channel, total.x, total.y);
}

/// Adds up the slices in a fixed order, and calls `finish(channel, first sum, second sum)`.
template <typename Pair, typename Finish>
void launch_totals(Context& context, const Pair* partial, int slices, int channels, const Finish& finish) {
  launch(context, total_kernel<Pair, Finish>, ceil_div(channels, kTotalChannels), partial, slices, channels, finish);
}

/// The `finish` of a sweep that takes only its first sum.
struct StoreSum {
  float* sums;
  __device__ void operator()(int channel, float sum, float) const { sums[channel] = sum; }
};

/// Calls `function(Tag<T>, whole)`, where `whole` says that the channels fill whole vectors.
template <typename Function>
void with_layout(const TensorType& x, const Function& function) {
  with_float(x.dtype,
             [&](auto tag) { with_flag(x.channels() % kVector == 0, [&](auto whole) { function(tag, whole); }); });
}

}  // namespace snug::cuda
