#include <cfloat>

#include "snug/ops/attention/attention_sources.h"
#include "snug/ops/cuda/block_reduce.cuh"

// A block makes 32 tokens and 64 features of a result, and meets the other side's tokens 32 at a time. Each warp has
// four of the block's tokens. Its lanes stand for the other side's tokens in the scores, and for features in the sums.
namespace snug::cuda {
namespace {

constexpr int kRows = kWarp / kWarps;
constexpr int kFeatures = 2;  // of a lane

template <typename T>
struct Place {
  const AttentionData& data;
  Head head;
  int64_t first = 0;  // of the block's tokens
  int lane = threadIdx.x % kWarp;
  int warp_row = threadIdx.x / kWarp * kRows;

  __device__ Place(const AttentionData& data, int64_t tokens) : data(data) {
    const int64_t tiles = ceil_div(tokens, kWarp);
    head = data.head(blockIdx.x / tiles);
    first = blockIdx.x % tiles * kWarp;
  }

  __device__ int64_t token(int row) const { return first + warp_row + row; }
  __device__ int64_t feature(int index) const { return (blockIdx.y * kFeatures + index) * kWarp + lane; }
  __device__ int64_t keys_seen() const {
    return data.form.causal ? min(data.form.keys, first + kWarp) : data.form.keys;
  }

  __device__ T* find(const TokenRows& rows, int64_t token, int64_t feature) const {
    if (token >= rows.tokens || feature >= data.form.head_size) return nullptr;
    return reinterpret_cast<T*>(rows.data) + data.start(rows, head, token) + feature;
  }
  __device__ float read(const TokenRows& rows, int64_t token, int64_t feature) const {
    const T* element = find(rows, token, feature);
    return element ? static_cast<float>(*element) : 0;
  }

  // Of the warp's tokens of `own` with token `other + lane` of `others`.
  __device__ void dots(float (&sums)[kRows], const TokenRows& own, const TokenRows& others, int64_t other) const {
    __shared__ float left[kWarp][kWarp];
    __shared__ float right[kWarp][kWarp + 1];
    for (int64_t feature = 0; feature < data.form.head_size; feature += kWarp) {
      __syncthreads();
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        left[warp_row + row][lane] = read(own, token(row), feature + lane);
        right[warp_row + row][lane] = read(others, other + warp_row + row, feature + lane);
      }
      __syncthreads();
#pragma unroll 8
      for (int i = 0; i < kWarp; ++i) {
#pragma unroll
        for (int row = 0; row < kRows; ++row) sums[row] += left[warp_row + row][i] * right[lane][i];
      }
    }
  }

  // Adds the 32 tokens of `others` from `other` on, each weighed by one lane.
  __device__ void add_weighted(float (&sums)[kRows][kFeatures], const float (&weights)[kRows], const TokenRows& others,
                               int64_t other) const {
    __shared__ float values[kWarp][kFeatures][kWarp];
    __syncthreads();
#pragma unroll
    for (int row = warp_row; row < warp_row + kRows; ++row) {
#pragma unroll
      for (int f = 0; f < kFeatures; ++f) values[row][f][lane] = read(others, other + row, feature(f));
    }
    __syncthreads();
#pragma unroll 8
    for (int i = 0; i < kWarp; ++i) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const float weight = __shfl_sync(~0U, weights[row], i);
#pragma unroll
        for (int f = 0; f < kFeatures; ++f) sums[row][f] += weight * values[i][f][lane];
      }
    }
  }

  __device__ void store(const TokenRows& rows, int row, const float (&sums)[kFeatures], float factor) const {
#pragma unroll
    for (int f = 0; f < kFeatures; ++f) {
      if (T* element = find(rows, token(row), feature(f))) *element = static_cast<T>(sums[f] * factor);
    }
  }

  __device__ float dropout_factor(const WeightDropout& dropout, int64_t query, int64_t key) const {
    if (!data.piece) return 1;
    return dropout.keeps(dropout.of_query(query), dropout.of_key(key)) ? data.kept_scale : 0;
  }
};

template <typename T>
__global__ void __launch_bounds__(kThreads) attend(const __grid_constant__ AttentionData data) {
  const Place<T> at(data, data.form.queries);
  const WeightDropout dropout = data.dropout(at.head);
  float y[kRows][kFeatures] = {};
  float largest[kRows] = {-FLT_MAX, -FLT_MAX, -FLT_MAX, -FLT_MAX};
  float sums[kRows] = {};
  for (int64_t key = 0; key < at.keys_seen(); key += kWarp) {
    float weights[kRows] = {};
    at.dots(weights, data.q, data.k, key);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float score = data.sees(at.head, at.token(row), key + at.lane) ? weights[row] * data.scale : -INFINITY;
      const float larger = fmaxf(largest[row], warp_reduce(score, Larger()));
      const float shrink = expf(largest[row] - larger);
      const float weight = expf(score - larger);
      largest[row] = larger;
      sums[row] = sums[row] * shrink + warp_reduce(weight);
      weights[row] = weight * at.dropout_factor(dropout, at.token(row), key + at.lane);
      for (float& sum : y[row]) sum *= shrink;
    }
    at.add_weighted(y, weights, data.v, key);
  }
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    at.store(data.y, row, y[row], sums[row] == 0 ? 0 : 1 / sums[row]);
    if (at.feature(0) == 0 && at.token(row) < data.form.queries) {
      data.log_sums[data.row(at.head, at.token(row))] = sums[row] == 0 ? INFINITY : largest[row] + logf(sums[row]);
    }
  }
}

// dy . y for each query, a warp for each.
template <typename T>
__global__ void __launch_bounds__(kThreads) find_deltas(const __grid_constant__ AttentionData data, float* deltas) {
  const Place<T> at(data, data.form.queries);
  for (int row = 0; row < kRows && at.token(row) < data.form.queries; ++row) {
    float sum = 0;
    for (int64_t feature = at.lane; feature < data.form.head_size; feature += kWarp) {
      sum += at.read(data.dy, at.token(row), feature) * at.read(data.y, at.token(row), feature);
    }
    sum = warp_reduce(sum);
    if (at.lane == 0) deltas[data.row(at.head, at.token(row))] = sum;
  }
}

// The block's tokens are keys, for dk and dv, or else queries, for dq.
template <typename T, bool OfKeys>
__global__ void __launch_bounds__(kThreads)
    differentiate(const __grid_constant__ AttentionData data, const float* deltas) {
  const Place<T> at(data, OfKeys ? data.form.keys : data.form.queries);
  const WeightDropout dropout = data.dropout(at.head);
  float own[kRows][kFeatures] = {};
  float dv[kRows][kFeatures] = {};
  const int64_t end = OfKeys ? data.form.queries : at.keys_seen();
  for (int64_t other = OfKeys && data.form.causal ? at.first : 0; other < end; other += kWarp) {
    float weights[kRows] = {};
    float slopes[kRows] = {};
    at.dots(weights, OfKeys ? data.k : data.q, OfKeys ? data.q : data.k, other);
    at.dots(slopes, OfKeys ? data.v : data.dy, OfKeys ? data.dy : data.v, other);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const int64_t query = OfKeys ? other + at.lane : at.token(row);
      const int64_t key = OfKeys ? at.token(row) : other + at.lane;
      const bool seen = query < data.form.queries && data.sees(at.head, query, key);
      const float weight = seen ? expf(weights[row] * data.scale - data.log_sums[data.row(at.head, query)]) : 0;
      const float factor = at.dropout_factor(dropout, query, key);
      slopes[row] = seen ? weight * (slopes[row] * factor - deltas[data.row(at.head, query)]) : 0;
      weights[row] = weight * factor;
    }
    at.add_weighted(own, slopes, OfKeys ? data.q : data.k, other);
    if constexpr (OfKeys) at.add_weighted(dv, weights, data.dy, other);
  }
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    at.store(OfKeys ? data.dk : data.dq, row, own[row], data.scale);
    if constexpr (OfKeys) at.store(data.dv, row, dv[row], 1);
  }
}

}  // namespace

void plain_attention(Context& context, const AttentionForm& form, const Call& call) {
  const AttentionData data = attention_data(form, call);
  const auto grid = [&](int64_t tokens, int64_t features) {
    return Grid(dim3(form.samples * form.heads * ceil_div(tokens, kWarp), ceil_div(features, kFeatures * kWarp)),
                kThreads);
  };
  with_float(data.dtype, [&]<typename T>(Tag<T>) {
    if (!data.dy.data) return launch(context, attend<T>, grid(form.queries, form.head_size), data);
    auto* deltas = reinterpret_cast<float*>(call.workspace.data());
    launch(context, find_deltas<T>, grid(form.queries, 1), data, deltas);
    launch(context, differentiate<T, false>, grid(form.queries, form.head_size), data, deltas);
    launch(context, differentiate<T, true>, grid(form.keys, form.head_size), data, deltas);
  });
}

}  // namespace snug::cuda
