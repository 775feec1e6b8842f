#include <cfloat>

#include "snug/ops/attention/attention.h"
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
  Head head;  // of the queries
  Head key_head;
  int64_t first = 0;  // of the block's tokens
  int lane = threadIdx.x % kWarp;
  int warp_row = threadIdx.x / kWarp * kRows;

  __device__ Place(const AttentionData& data, Head head, int64_t first)
      : data(data), head(head), key_head(data.key_head(head)), first(first) {}
  // A block has the first of `heads` neighbours.
  __device__ Place(const AttentionData& data, int64_t tokens, int64_t heads = 1) : data(data) {
    const int64_t tiles = ceil_div(tokens, kWarp);
    head = data.head(blockIdx.x / tiles * heads);
    key_head = data.key_head(head);
    first = blockIdx.x % tiles * kWarp;
  }

  __device__ int64_t token(int row) const { return first + warp_row + row; }
  __device__ int64_t feature(int index) const { return (blockIdx.y * kFeatures + index) * kWarp + lane; }

  __device__ T* find(const TokenRows& rows, int64_t token, int64_t feature) const {
    if (token >= rows.tokens || feature >= data.form.head_size) return nullptr;
    const bool of_keys = &rows == &data.k || &rows == &data.v || &rows == &data.dk || &rows == &data.dv;
    return reinterpret_cast<T*>(rows.data) + data.start(rows, of_keys ? key_head : head, token) + feature;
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
    if (data.form.written.drops) return data.element_factor(head, query, key);
    return dropout.keeps(dropout.of_query(query), dropout.of_key(key)) ? data.kept_scale : 0;
  }

  __device__ float score(float dot, int64_t query, int64_t key) const {
    if (!data.sees(head, query, key)) return -INFINITY;
    return dot * data.scale + (data.bias ? data.bias_row(head, query)[key * data.bias_strides.key] : 0);
  }
  __device__ float weight(float dot, int64_t query, int64_t key) const {
    if (query >= data.form.queries) return 0;
    const int64_t row = data.row(head, query);
    return expf(score(dot, query, key) - (data.peaks ? data.peaks[row] : 0) - data.log_sums[row]);
  }

  // dy . y, by a whole warp.
  __device__ float delta(int64_t query) const {
    float sum = 0;
    for (int64_t feature = lane; feature < data.form.head_size; feature += kWarp) {
      sum += read(data.dy, query, feature) * read(data.y, query, feature);
    }
    return warp_reduce(sum);
  }
};

template <typename T>
__global__ void __launch_bounds__(kThreads) attend(const __grid_constant__ AttentionData data) {
  const Place<T> at(data, data.form.queries);
  const WeightDropout dropout = data.dropout(at.head);
  float y[kRows][kFeatures] = {};
  float largest[kRows] = {-FLT_MAX, -FLT_MAX, -FLT_MAX, -FLT_MAX};
  float sums[kRows] = {};
  const TokenRange keys = data.form.keys_near(at.first, kWarp);
  for (int64_t key = keys.first; key < keys.end; key += kWarp) {
    float weights[kRows] = {};
    at.dots(weights, data.q, data.k, key);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float score = at.score(weights[row], at.token(row), key + at.lane);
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
      const int64_t place = data.row(at.head, at.token(row));
      if (data.peaks) data.peaks[place] = sums[row] == 0 ? 0 : largest[row];
      data.log_sums[place] = sums[row] == 0 ? INFINITY : (data.peaks ? 0 : largest[row]) + logf(sums[row]);
    }
  }
}

// dy . y for each query, a warp for each.
template <typename T>
__global__ void __launch_bounds__(kThreads) find_deltas(const __grid_constant__ AttentionData data, float* deltas) {
  const Place<T> at(data, data.form.queries);
  for (int row = 0; row < kRows && at.token(row) < data.form.queries; ++row) {
    const float sum = at.delta(at.token(row));
    if (at.lane == 0) deltas[data.row(at.head, at.token(row))] = sum;
  }
}

// The block's tokens are keys, for dk and dv, or else queries, for dq.
template <typename T, bool OfKeys>
__global__ void __launch_bounds__(kThreads)
    differentiate(const __grid_constant__ AttentionData data, const float* deltas) {
  const int64_t heads = OfKeys ? data.form.sharing : 1;
  Place<T> at(data, OfKeys ? data.form.keys : data.form.queries, heads);
  float own[kRows][kFeatures] = {};
  float dv[kRows][kFeatures] = {};
  const TokenRange near = OfKeys ? data.form.queries_near(at.first, kWarp) : data.form.keys_near(at.first, kWarp);
  for (int64_t sharer = 0; sharer < heads; ++sharer) {
    if (sharer > 0) ++at.head.index;
    const WeightDropout dropout = data.dropout(at.head);
    for (int64_t other = near.first; other < near.end; other += kWarp) {
      float weights[kRows] = {};
      float slopes[kRows] = {};
      at.dots(weights, OfKeys ? data.k : data.q, OfKeys ? data.q : data.k, other);
      at.dots(slopes, OfKeys ? data.v : data.dy, OfKeys ? data.dy : data.v, other);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const int64_t query = OfKeys ? other + at.lane : at.token(row);
        const int64_t key = OfKeys ? at.token(row) : other + at.lane;
        const float weight = at.weight(weights[row], query, key);
        const float factor = at.dropout_factor(dropout, query, key);
        const bool counts = query < data.form.queries && data.has_gradient(at.head, query);
        slopes[row] = counts ? weight * (slopes[row] * factor - deltas[data.row(at.head, query)]) : 0;
        weights[row] = weight * factor;
      }
      at.add_weighted(own, slopes, OfKeys ? data.q : data.k, other);
      if constexpr (OfKeys) at.add_weighted(dv, weights, data.dy, other);
    }
  }
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    at.store(OfKeys ? data.dk : data.dq, row, own[row], data.scale);
    if constexpr (OfKeys) at.store(data.dv, row, dv[row], 1);
  }
}

// A block has a quarter of a task's tile.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    differentiate_bias(const __grid_constant__ AttentionData data, const BiasTiling tiling, float* result) {
  const int first_row = blockIdx.y / 2 * kWarp;
  const int column = blockIdx.y % 2 * kWarp;
  float sums[kRows] = {};
  for (int64_t index = tiling.first_term(blockIdx.x); index < tiling.summed.product(); index += tiling.slices) {
    const BiasTiling::Term term = tiling.term(blockIdx.x, index);
    const Place<T> at(data, term.head, term.query + first_row);
    const WeightDropout dropout = data.dropout(at.head);
    const int64_t key = term.key + column + at.lane;
    float dots[kRows] = {};
    float slopes[kRows] = {};
    at.dots(dots, data.q, data.k, term.key + column);
    at.dots(slopes, data.dy, data.v, term.key + column);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const int64_t query = at.token(row);
      const float slope = slopes[row] * at.dropout_factor(dropout, query, key) - at.delta(query);
      if (query < data.form.queries && data.has_gradient(at.head, query))
        sums[row] += at.weight(dots[row], query, key) * slope;
    }
  }
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    const int64_t target =
        tiling.target(blockIdx.x, first_row + threadIdx.x / kWarp * kRows + row, column + threadIdx.x % kWarp);
    if (target >= 0) result[target] = sums[row];
  }
}

}  // namespace

void plain_attention(Context& context, const AttentionForm& form, const Call& call) {
  const AttentionData data = attention_data(form, call);
  const auto grid = [&](int64_t heads, int64_t tokens, int64_t features) {
    return Grid(dim3(form.samples * heads * ceil_div(tokens, kWarp), ceil_div(features, kFeatures * kWarp)), kThreads);
  };
  with_float(data.dtype, [&]<typename T>(Tag<T>) {
    if (!data.dy.data) return launch(context, attend<T>, grid(form.heads, form.queries, form.head_size), data);
    if (!data.dq.data) {
      static_assert(BiasTiling::kSide == 2 * kWarp);
      const BiasTiling tiling = bias_tiling(form);
      return launch(context, differentiate_bias<T>, Grid(dim3(tiling.tasks(), 4), kThreads), data, tiling,
                    call.outputs[0].as<float>());
    }
    auto* deltas = reinterpret_cast<float*>(call.workspace.data());
    launch(context, find_deltas<T>, grid(form.heads, form.queries, 1), data, deltas);
    launch(context, differentiate<T, false>, grid(form.heads, form.queries, form.head_size), data, deltas);
    launch(context, differentiate<T, true>, grid(form.key_heads(), form.keys, form.head_size), data, deltas);
  });
}

}  // namespace snug::cuda
