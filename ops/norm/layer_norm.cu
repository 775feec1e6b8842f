#include "snug/ops/cuda/lanes_reduce.cuh"
#include "snug/ops/cuda/row_sweep.cuh"
#include "snug/ops/norm/layer_norm.h"

namespace snug {
namespace {

using namespace cuda;

// The row that this warp has to itself. Passes after the first find it in the L1 cache.
struct WarpRow {
  int64_t number;
  int width;

  __device__ explicit WarpRow(const Matrix& matrix)
      : number(static_cast<int64_t>(blockIdx.x) * kWarps + threadIdx.x / kWarp), width(matrix.channels) {}

  // Calls `visit(first element, first channel, count)` for this lane's vectors.
  template <bool Whole, typename Visit>
  __device__ void for_vectors(const Visit& visit) const {
#pragma unroll 3
    for (int channel = threadIdx.x % kWarp * kVector; channel < width; channel += kWarp * kVector)
      visit(number * width + channel, channel, Whole ? kVector : min(kVector, width - channel));
  }
  __device__ float mean(float lane_sum) const { return warp_reduce(lane_sum) / static_cast<float>(width); }
};

template <typename T, bool Whole>
__global__ void __launch_bounds__(kThreads)
    forward_kernel(Matrix matrix, const T* x, const float* gamma, const float* beta, float epsilon, T* y,
                   GroupMoments* all_moments) {
  const WarpRow row(matrix);
  if (row.number >= matrix.rows) return;
  const auto mean_of = [&](const auto& term) {
    float sum = 0;
    row.for_vectors<Whole>([&](int64_t at, int, int count) {
      const auto values = Vector<T>::template load<Whole>(x + at, count);
#pragma unroll
      for (int i = 0; i < kVector; ++i) sum += i < count ? term(values[i]) : 0;
    });
    return row.mean(sum);
  };
  // Taken around the first element, the mean of a constant row is exact.
  const auto pivot = static_cast<float>(x[row.number * row.width]);
  const float mean = pivot + mean_of([&](float value) { return value - pivot; });
  const GroupMoments moments{mean,
                             rsqrtf(mean_of([&](float value) { return (value - mean) * (value - mean); }) + epsilon)};
  if (threadIdx.x % kWarp == 0) all_moments[row.number] = moments;
  row.for_vectors<Whole>([&](int64_t at, int channel, int count) {
    auto values = Vector<T>::template load<Whole>(x + at, count);
    const auto scale = Vector<float>::load<Whole>(gamma + channel, count);
    const auto shift = Vector<float>::load<Whole>(beta + channel, count);
#pragma unroll
    for (int i = 0; i < kVector; ++i) values.set(i, moments.normalise(values[i]) * scale[i] + shift[i]);
    values.template store<Whole>(y + at, count);
  });
}

constexpr int kHeldVectors = 3;

// For a row of whole vectors that fits the registers of a warp or less. A warp then takes several rows.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    narrow_forward_kernel(Matrix matrix, int lanes, const T* x, const float* gamma, const float* beta, float epsilon,
                          T* y, GroupMoments* all_moments) {
  const int64_t row = static_cast<int64_t>(blockIdx.x) * (kThreads / lanes) + threadIdx.x / lanes;
  const int lane = threadIdx.x & (lanes - 1);
  const int64_t start = row * matrix.channels;
  const auto for_own = [&](const auto& visit) {
#pragma unroll
    for (int v = 0; v < kHeldVectors; ++v) {
      const int channel = (v * lanes + lane) * kVector;
      if (row < matrix.rows && channel < matrix.channels) visit(v, channel);
    }
  };
  Vector<T> values[kHeldVectors]{};
  for_own([&](int v, int channel) { values[v] = Vector<T>::load(x + start + channel); });
  const auto mean_of = [&](const auto& term) {
    float sum = 0;
    for_own([&](int v, int) {
#pragma unroll
      for (int i = 0; i < kVector; ++i) sum += term(values[v][i]);
    });
    return lanes_reduce(sum, lanes) / static_cast<float>(matrix.channels);
  };
  const float pivot = __shfl_sync(~0U, values[0][0], 0, lanes);
  const float mean = pivot + mean_of([&](float value) { return value - pivot; });
  const GroupMoments moments{mean,
                             rsqrtf(mean_of([&](float value) { return (value - mean) * (value - mean); }) + epsilon)};
  for_own([&](int v, int channel) {
    if (channel == 0) all_moments[row] = moments;
    const auto scale = Vector<float>::load(gamma + channel);
    const auto shift = Vector<float>::load(beta + channel);
#pragma unroll
    for (int i = 0; i < kVector; ++i) values[v].set(i, moments.normalise(values[v][i]) * scale[i] + shift[i]);
    values[v].store(y + start + channel);
  });
}

// Pointers that a form does not use are null.
template <typename T>
struct Backward {
  Matrix matrix;
  const T* dy;
  const T* x;
  const T* addend;
  const float* gamma;
  const GroupMoments* moments;
  GroupCorrection* corrections;  // for rows that are wider than a block
  T* dx;
  T* dropped;
  DropoutMask dropout;
  float2* partial;  // [slice][channels of dgamma and dbeta, then channels of the column sums]
};

// The two sums over a row that its GroupCorrection needs, for one vector. Elements past the row's end are zeros.
template <typename T>
__device__ void add_terms(float2& sums, const Vector<T>& dy, const Vector<T>& x, const Vector<float>& gamma,
                          const GroupMoments& moments) {
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    sums.x += dy[i] * gamma[i] * moments.normalise(x[i]);
    sums.y += dy[i] * gamma[i];
  }
}

template <typename T, bool Whole>
__global__ void __launch_bounds__(kThreads) corrections_kernel(const __grid_constant__ Backward<T> b) {
  const WarpRow row(b.matrix);
  if (row.number >= b.matrix.rows) return;
  const GroupMoments moments = b.moments[row.number];
  float2 sums{};
  row.for_vectors<Whole>([&](int64_t at, int channel, int count) {
    add_terms(sums, Vector<T>::template load<Whole>(b.dy + at, count), Vector<T>::template load<Whole>(b.x + at, count),
              Vector<float>::load<Whole>(b.gamma + channel, count), moments);
  });
  const auto correction = GroupCorrection::of(moments, row.mean(sums.x), row.mean(sums.y));
  if (threadIdx.x % kWarp == 0) b.corrections[row.number] = correction;
}

constexpr int kBackwardThreads = LayerNormGradient::kWidestRow / kVector;

// Adds up `sums` over the threads of one row of the block. Each such team has a barrier of its own, so that one can
// wait for memory while another computes. `turn` must alternate, which spares a second barrier.
template <int Depth>
__device__ void team_reduce(float2 (&sums)[Depth], int turn) {
  __shared__ float2 by_warp[2][kBackwardThreads / kWarp][Depth];
  const unsigned warps = blockDim.x / kWarp;
  if (warps == 0) {
#pragma unroll
    for (int d = 0; d < Depth; ++d)
      sums[d] = {lanes_reduce(sums[d].x, blockDim.x), lanes_reduce(sums[d].y, blockDim.x)};
    return;
  }
#pragma unroll
  for (int d = 0; d < Depth; ++d) sums[d] = {warp_reduce(sums[d].x), warp_reduce(sums[d].y)};
  if (warps == 1) return;
  auto* team = by_warp[turn] + threadIdx.y * warps;
#pragma unroll
  for (int d = 0; d < Depth; ++d) {
    if (threadIdx.x % kWarp == 0) team[threadIdx.x / kWarp][d] = sums[d];
    sums[d] = {};
  }
  __barrier_sync_count(1 + threadIdx.y, blockDim.x);
  for (unsigned warp = 0; warp < warps; ++warp) {
#pragma unroll
    for (int d = 0; d < Depth; ++d) sums[d] = {sums[d].x + team[warp][d].x, sums[d].y + team[warp][d].y};
  }
}

// Adds up the teams' sums, and writes them to every second float from `target`. Every thread must call it.
__device__ void write_sums(const Vector<float>& sums, const Lane& lane, float* target) {
  __shared__ float shared[kVector][kBackwardThreads];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kVector; ++i) shared[i][threadIdx.y * blockDim.x + threadIdx.x] = sums[i];
  __syncthreads();
  for (int i = threadIdx.y; i < lane.count; i += blockDim.y) {
    float total = 0;
    for (unsigned team = 0; team < blockDim.y; ++team) total += shared[i][team * blockDim.x + threadIdx.x];
    target[2 * (lane.channel + i)] = total;
  }
}

__device__ void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// A thread keeps its 8 channels, and so their sums, while its team takes Depth rows at a time.
template <typename T, bool Whole>
__global__ void __launch_bounds__(kBackwardThreads) backward_kernel(const __grid_constant__ Backward<T> b) {
  constexpr int kDepth = Whole && sizeof(T) == 2 ? 2 : 1;
  const Lane lane(b.matrix);
  const bool busy = lane.count > 0;
  const float share = 1 / static_cast<float>(b.matrix.channels);
  const auto gamma = busy ? lane.constants<Whole>(b.gamma) : Vector<float>();
  const PieceInfo piece = b.dropped ? *b.matrix.piece : PieceInfo();
  Vector<float> dgamma{};
  Vector<float> dbeta{};
  Vector<float> column_sums{};

  const int64_t stride = gridDim.y * blockDim.y * kDepth;
  const int64_t team_offset = threadIdx.y * gridDim.y * kDepth;
  int turn = 0;
  // A team that has run out of rows takes the last turn too: racecheck sees false hazards once a block's warps have
  // passed unequal numbers of barriers.
  for (int64_t first = blockIdx.y * kDepth + team_offset; first - team_offset < b.matrix.rows;
       first += stride, turn ^= 1) {
    Vector<T> dy[kDepth]{};
    Vector<T> x[kDepth]{};
    Vector<T> dx[kDepth]{};
    GroupMoments moments[kDepth];
#pragma unroll
    for (int d = 0; d < kDepth; ++d) {
      if (!busy || first + d >= b.matrix.rows) continue;
      const int64_t at = (first + d) * b.matrix.channels + lane.channel;
      dy[d] = Vector<T>::template load<Whole>(b.dy + at, lane.count);
      x[d] = Vector<T>::template load<Whole>(b.x + at, lane.count);
      if (b.addend) dx[d] = Vector<T>::template load<Whole>(b.addend + at, lane.count);
      moments[d] = b.moments[first + d];
      if (first + d + stride >= b.matrix.rows) continue;
      // Registers hold no more rows, so the next ones come as far as L2 meanwhile.
      const int64_t next = at + stride * b.matrix.channels;
      prefetch(b.dy + next);
      prefetch(b.x + next);
      if (b.addend) prefetch(b.addend + next);
    }
    float2 sums[kDepth]{};
    if (!b.corrections) {
#pragma unroll
      for (int d = 0; d < kDepth; ++d) add_terms(sums[d], dy[d], x[d], gamma, moments[d]);
      team_reduce(sums, turn);
    }
#pragma unroll
    for (int d = 0; d < kDepth; ++d) {
      if (!busy || first + d >= b.matrix.rows) continue;
      const int64_t at = (first + d) * b.matrix.channels + lane.channel;
      const GroupCorrection correction = b.corrections
                                             ? b.corrections[first + d]
                                             : GroupCorrection::of(moments[d], sums[d].x * share, sums[d].y * share);
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        dgamma.at[i] += dy[d][i] * moments[d].normalise(x[d][i]);
        dbeta.at[i] += dy[d][i];
        dx[d].set(i, correction.apply(moments[d], x[d][i], dy[d][i] * gamma[i]) + dx[d][i]);
      }
      dx[d].template store<Whole>(b.dx + at, lane.count);
      if (b.dropped) {
        Vector<float> factors;
        b.dropout.factors(piece, at, factors.at);
#pragma unroll
        for (int i = 0; i < kVector; ++i) dx[d].set(i, dx[d][i] * factors[i]);
        dx[d].template store<Whole>(b.dropped + at, lane.count);
      }
#pragma unroll
      for (int i = 0; i < kVector; ++i) column_sums.at[i] += dx[d][i];
    }
  }
  float2* slice = b.partial + static_cast<int64_t>(blockIdx.y) * 2 * b.matrix.channels;
  write_sums(dgamma, lane, &slice->x);
  write_sums(dbeta, lane, &slice->y);
  write_sums(column_sums, lane, &slice[b.matrix.channels].x);
}

struct StoreSums {
  int channels;
  float* dgamma;
  float* dbeta;
  float* column_sums;

  __device__ void operator()(int index, float first, float second) const {
    if (index < channels) {
      dgamma[index] = first;
      dbeta[index] = second;
    } else if (column_sums) {
      column_sums[index - channels] = first;
    }
  }
};

}  // namespace

void LayerNorm::run_cuda(const Call& call, Context& context) const {
  const Tensor& x = call.inputs[0];
  with_layout(x, [&]<typename T, bool Whole>(Tag<T>, std::bool_constant<Whole>) {
    if (Whole && x.channels() <= kWarp * kHeldVectors * kVector) {
      const int lanes = lanes_for(ceil_div(x.channels(), kHeldVectors * kVector), kWarp);
      return launch(context, narrow_forward_kernel<T>, ceil_div(x.rows(), kThreads / lanes), Matrix::of(x), lanes,
                    x.as<T>(), call.inputs[1].as<float>(), call.inputs[2].as<float>(), epsilon_,
                    call.outputs[0].as<T>(), call.outputs[1].as<GroupMoments>());
    }
    launch(context, forward_kernel<T, Whole>, ceil_div(x.rows(), kWarps), Matrix::of(x), x.as<T>(),
           call.inputs[1].as<float>(), call.inputs[2].as<float>(), epsilon_, call.outputs[0].as<T>(),
           call.outputs[1].as<GroupMoments>());
  });
}

void LayerNormGradient::run_cuda(const Call& call, Context& context) const {
  const std::vector<Tensor>& in = call.inputs;
  const std::vector<Tensor>& out = call.outputs;
  const Tensor& x = in[kX];
  const int64_t bands = ceil_div(x.channels(), kWidestRow);
  const int64_t vectors = ceil_div(x.channels(), bands * kVector);
  const int64_t lanes = round_up(vectors, lanes_for(vectors, kWarp));
  const auto blocks = static_cast<int>(std::clamp<int64_t>(context.multiprocessors() / bands, 1, slices(x)));
  auto* corrections = reinterpret_cast<GroupCorrection*>(call.workspace.data());
  auto* partial = reinterpret_cast<float2*>(corrections + x.rows());
  with_layout(x, [&]<typename T, bool Whole>(Tag<T>, std::bool_constant<Whole>) {
    const Backward<T> backward{Matrix::of(x, in.back().as<PieceInfo>()),
                               in[kDy].as<T>(),
                               x.as<T>(),
                               form_.adds ? in[kAddend].as<T>() : nullptr,
                               in[kGamma].as<float>(),
                               in[kMoments].as<GroupMoments>(),
                               bands > 1 ? corrections : nullptr,
                               out[kDx].as<T>(),
                               form_.dropout ? out[kDropped].as<T>() : nullptr,
                               form_.dropout.value_or(DropoutMask()),
                               partial};
    if (bands > 1) launch(context, corrections_kernel<T, Whole>, ceil_div(x.rows(), kWarps), backward);
    launch(context, backward_kernel<T, Whole>, {dim3(bands, blocks), dim3(lanes, kBackwardThreads / lanes)}, backward);
  });
  const auto channels = static_cast<int>(x.channels());
  launch_totals(context, partial, blocks, 2 * channels,
                StoreSums{channels, out[kDgamma].as<float>(), out[kDbeta].as<float>(),
                          form_.sums ? out.back().as<float>() : nullptr});
}

}  // namespace snug
