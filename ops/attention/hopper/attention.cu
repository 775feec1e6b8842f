#include <cfloat>
#include <climits>
#include <numbers>

#include "snug/ops/attention/attention_sources.h"
#include "snug/ops/attention/hopper/attention_tiles.cuh"

// Flash attention for heads of up to 64 features. The gradient is two kernels, one for the queries and one for the keys
// and values. Each computes the weights again, so that no sum is shared between blocks and every run gives the same
// bits. Scores are kept in units of log 2.
namespace snug::cuda {
namespace hopper {
namespace {

constexpr float kLog2E = std::numbers::log2e_v<float>;

// Several blocks share a multiprocessor, as many as their registers allow, so that one multiplies while another is at
// its softmax.
template <typename T>
using ForwardBlock = AttentionBlock<T, 2, 1>;
template <typename T>
using QueryBlock = AttentionBlock<T, 2, 2>;
template <typename T>
using KeyBlock = AttentionBlock<T, 1, 2>;

__device__ float power_of_2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Over the four threads that share a row.
template <typename Combine>
__device__ float across_row(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(~0U, value, 1));
  return combine(value, __shfl_xor_sync(~0U, value, 2));
}
__device__ float row_sum(float value) {
  return across_row(value, [](float a, float b) { return a + b; });
}

// Leads a block of queries past the keys and values. `work(stage, hide, tile)` runs for each stage in which the
// warpgroup sees a key, and `hide(scores)` sets the scores of the others to minus infinity.
template <bool Drops, typename Block, typename Meanwhile, typename Work>
__device__ void sweep_keys(const AttentionData& data, const Block& block, const WeightDropout& dropout,
                           const Meanwhile& meanwhile, const Work& work) {
  const int keys = static_cast<int>(data.form.keys);
  const bool causal = data.form.causal;
  const auto note = [&](Stage& stage, int key) {
    float& shown = stage.keys.shown[threadIdx.x];
    if (data.mask && key < keys) {
      asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(&shown)),
                   "l"(data.mask + block.head.sample * keys + key)
                   : "memory");
    } else {
      shown = key < keys ? 1 : 0;
    }
    if constexpr (Drops) stage.keys.draws[threadIdx.x] = dropout.of_key(key);
  };
  const int end = causal ? min(keys, block.first + Block::kTokens) : keys;
  block.sweep(data.k, data.v, 0, end, note, meanwhile, [&]<typename Tile>(const Stage& stage, int key, Tag<Tile> tile) {
    const auto ballot = [&](int from) { return __ballot_sync(~0U, stage.keys.shown[from + threadIdx.x % 32] != 0); };
    const uint64_t shown = ballot(0) | uint64_t{ballot(32)} << 32;
    if (shown == 0 || block.group_first >= data.form.queries || (causal && key > block.group_first)) return;
    const bool diagonal = causal && key == block.group_first;
    const auto hide = [&](Tile& scores) {
      if (~shown == 0 && !diagonal) return;
      const auto seen_by = [&](int half) {
        return (diagonal ? shown & ((uint64_t{2} << own_row(half)) - 1) : shown) >> first_column();
      };
      const uint64_t seen[2] = {seen_by(0), seen_by(1)};
#pragma unroll
      for (int i = 0; i < Tile::kCount; ++i) {
        if (!(seen[half_of(i)] >> column_step(i) & 1)) scores.at[i] = -INFINITY;
      }
    };
    work(stage, hide, tile);
  });
}

// Zeroes what dropout drops in a tile whose rows are queries.
template <typename Tile>
__device__ void drop(Tile& tile, const WeightDropout& dropout, const uint32_t (&row_draws)[2], const Stage& stage) {
#pragma unroll
  for (int i = 0; i < Tile::kCount; i += 2) {
    const uint2 draws = *reinterpret_cast<const uint2*>(stage.keys.draws + first_column() + column_step(i));
    if (!dropout.keeps(row_draws[half_of(i)], draws.x)) tile.at[i] = 0;
    if (!dropout.keeps(row_draws[half_of(i)], draws.y)) tile.at[i + 1] = 0;
  }
}

template <typename T, bool Drops>
__global__ void __launch_bounds__(ForwardBlock<T>::kThreads, 2) attend(const __grid_constant__ AttentionData data) {
  const ForwardBlock<T> block(data, data.form.queries, true);
  block.keep(0, data.q);
  const WeightDropout dropout = Drops ? data.dropout(block.head) : WeightDropout();
  const uint32_t draws[2] = {dropout.of_query(block.token(0)), dropout.of_query(block.token(1))};
  const float scale = data.scale * kLog2E;
  float largest[2] = {-FLT_MAX, -FLT_MAX};
  float sums[2] = {};  // of this thread's columns
  Sums<> y = {};
  sweep_keys<Drops>(
      data, block, dropout, [] {},
      [&]<typename Tile>(const Stage& stage, const auto& hide, Tag<Tile>) {
        Tile scores;
        start_dots<T>(scores, block.kept(0), stage.tile(0));
        finish(scores);
        hide(scores);
        float tops[2] = {-INFINITY, -INFINITY};
#pragma unroll
        for (int i = 0; i < Tile::kCount; ++i) tops[half_of(i)] = fmaxf(tops[half_of(i)], scores.at[i]);
        float shrink[2];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const float top = across_row(tops[half], [](float a, float b) { return fmaxf(a, b); });
          const float larger = fmaxf(largest[half], top * scale);
          shrink[half] = power_of_2(largest[half] - larger);
          largest[half] = larger;
          sums[half] *= shrink[half];
        }
#pragma unroll
        for (int i = 0; i < Tile::kCount; ++i) {
          scores.at[i] = power_of_2(scores.at[i] * scale - largest[half_of(i)]);
          sums[half_of(i)] += scores.at[i];
        }
#pragma unroll
        for (int i = 0; i < Sums<>::kCount; ++i) y.at[i] *= shrink[half_of(i)];
        if constexpr (Drops) drop(scores, dropout, draws, stage);
        start_adding(y, rounded<T>(scores), stage.tile(1));
        finish(y);
      });
  float factors[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = row_sum(sums[half]);
    factors[half] = sum == 0 ? 0 : __fdividef(data.kept_scale, sum);
    if (first_column() == 0 && block.token(half) < data.form.queries) {
      data.log_sums[data.row(block.head, block.token(half))] =
          sum == 0 ? INFINITY : (largest[half] + __log2f(sum)) * (1 / kLog2E);
    }
  }
  block.store(data.y, 0, y, factors);
}

// The four threads of the query's row each take a quarter of dy . y. Dropout's scale is left for the end.
template <typename T>
__device__ QueryNote note_query(const AttentionData& data, const QueryBlock<T>& block, const WeightDropout& dropout,
                                int token) {
  const int query = min(token, static_cast<int>(data.form.queries) - 1);
  float delta = 0;
#pragma unroll
  for (int part = 0; part < 2; ++part) {
    const int feature = (4 * part + threadIdx.x % 4) * kVector;
    if (feature >= data.form.head_size) continue;
    const auto y = Vector<T>::load(block.start(data.y, query) + feature);
    const auto dy = Vector<T>::load(block.start(data.dy, query) + feature);
#pragma unroll
    for (int i = 0; i < kVector; ++i) delta += y[i] * dy[i];
  }
  return {data.log_sums[data.row(block.head, query)] * kLog2E, row_sum(delta) * (1 - data.form.dropout),
          dropout.of_query(query)};
}

template <typename T, bool Drops>
__global__ void __launch_bounds__(QueryBlock<T>::kThreads, 2)
    differentiate_queries(const __grid_constant__ AttentionData data, QueryNote* notes) {
  const QueryBlock<T> block(data, data.form.queries, true);
  block.keep(0, data.q);
  block.keep(1, data.dy);
  const WeightDropout dropout = Drops ? data.dropout(block.head) : WeightDropout();
  QueryNote rows[2];
  const auto note_queries = [&] {
    rows[0] = note_query(data, block, dropout, block.token(0));
    rows[1] = note_query(data, block, dropout, block.token(1));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (first_column() == 0 && block.token(half) < data.form.queries) {
        notes[data.row(block.head, block.token(half))] = rows[half];
      }
    }
  };
  const float scale = data.scale * kLog2E;
  Sums<> dq = {};
  sweep_keys<Drops>(data, block, dropout, note_queries,
                    [&]<typename Tile>(const Stage& stage, const auto& hide, Tag<Tile>) {
                      Tile weights;
                      Tile slopes;
                      start_dots<T>(weights, block.kept(0), stage.tile(0));
                      start_dots<T>(slopes, block.kept(1), stage.tile(1));
                      finish<1>(weights);
                      hide(weights);
#pragma unroll
                      for (int i = 0; i < Tile::kCount; ++i) {
                        weights.at[i] = power_of_2(weights.at[i] * scale - rows[half_of(i)].log2_sum);
                      }
                      finish(slopes);
                      if constexpr (Drops) drop(slopes, dropout, {rows[0].draw, rows[1].draw}, stage);
#pragma unroll
                      for (int i = 0; i < Tile::kCount; ++i)
                        slopes.at[i] = weights.at[i] * (slopes.at[i] - rows[half_of(i)].delta);
                      start_adding(dq, rounded<T>(slopes), stage.tile(0));
                      finish(dq);
                    });
  const float factor = data.scale * data.kept_scale;
  block.store(data.dq, 0, dq, {factor, factor});
}

// Here the rows are keys. A hidden key spoils only its own row, which is cleared at the end, and queries beyond the
// last are zeros that add nothing.
template <typename T, bool Drops>
__global__ void __launch_bounds__(KeyBlock<T>::kThreads, 3)
    differentiate_keys(const __grid_constant__ AttentionData data, const QueryNote* notes) {
  const KeyBlock<T> block(data, data.form.keys);
  block.keep(0, data.k);
  block.keep(1, data.v);
  const bool shown[2] = {data.shows(block.head, block.token(0)), data.shows(block.head, block.token(1))};
  const int queries = __syncthreads_or(shown[0] || shown[1]) ? static_cast<int>(data.form.queries) : 0;
  const WeightDropout dropout = Drops ? data.dropout(block.head) : WeightDropout();
  const uint32_t draws[2] = {dropout.of_key(block.token(0)), dropout.of_key(block.token(1))};
  const float scale = data.scale * kLog2E;
  const bool causal = data.form.causal;
  Sums<> dk = {};
  Sums<> dv = {};
  const auto note = [&](Stage& stage, int query) {
    copy_16(shared_address(stage.queries + threadIdx.x), notes + data.row(block.head, query), query < queries);
  };
  block.sweep(
      data.q, data.dy, causal ? block.first : 0, queries, note, [] {},
      [&]<typename Tile>(const Stage& stage, int query, Tag<Tile>) {
        if (causal && query < block.group_first) return;
        Tile weights;
        Tile slopes;
        start_dots<T>(weights, block.kept(0), stage.tile(0));
        start_dots<T>(slopes, block.kept(1), stage.tile(1));
        const QueryNote* columns = stage.queries + first_column();
        finish<1>(weights);
        if (causal && query == block.group_first) {
#pragma unroll
          for (int i = 0; i < Tile::kCount; ++i) {
            if (first_column() + column_step(i) < own_row(half_of(i))) weights.at[i] = -INFINITY;
          }
        }
#pragma unroll
        for (int i = 0; i < Tile::kCount; ++i) {
          weights.at[i] = power_of_2(weights.at[i] * scale - columns[column_step(i)].log2_sum);
        }
        finish(slopes);
#pragma unroll
        for (int i = 0; i < Tile::kCount; ++i) {
          const QueryNote& column = columns[column_step(i)];
          const bool kept = !Drops || dropout.keeps(column.draw, draws[half_of(i)]);
          slopes.at[i] = weights.at[i] * ((kept ? slopes.at[i] : 0) - column.delta);
          if (!kept) weights.at[i] = 0;
        }
        const auto kept_weights = rounded<T>(weights);
        const auto score_gradients = rounded<T>(slopes);
        start_adding(dv, kept_weights, stage.tile(1));
        start_adding(dk, score_gradients, stage.tile(0));
        finish(dv);
        finish(dk);
      });
  const float factors[2] = {shown[0] ? data.kept_scale : 0, shown[1] ? data.kept_scale : 0};
  block.store(data.dk, 0, dk, {factors[0] * data.scale, factors[1] * data.scale});
  block.store(data.dv, 1, dv, factors);
}

template <typename Block, typename Function, typename... Arguments>
void launch_over(Context& context, Function* kernel, int64_t tokens, const AttentionData& data,
                 const Arguments&... arguments) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, Block::kSharedBytes),
        "reserve shared memory");
  const int64_t blocks = data.form.samples * data.form.heads * ceil_div(tokens, Block::kTokens);
  launch(context, kernel, Grid(blocks, Block::kThreads, Block::kSharedBytes), data, arguments...);
}

template <typename T, bool Drops>
void run(Context& context, const AttentionData& data, QueryNote* notes) {
  if (!data.dy.data) return launch_over<ForwardBlock<T>>(context, attend<T, Drops>, data.form.queries, data);
  launch_over<QueryBlock<T>>(context, differentiate_queries<T, Drops>, data.form.queries, data, notes);
  launch_over<KeyBlock<T>>(context, differentiate_keys<T, Drops>, data.form.keys, data, notes);
}

}  // namespace
}  // namespace hopper

static_assert(hopper::kSide == kHopperHeadSize);

void hopper_attention(Context& context, const AttentionForm& form, const Call& call) {
  const AttentionData data = attention_data(form, call);
  auto* notes = reinterpret_cast<hopper::QueryNote*>(call.workspace.data());
  with_flag(form.dropout > 0, [&](auto drops) {
    constexpr bool kDrops = decltype(drops)::value;
    data.dtype == DType::f16 ? hopper::run<__half, kDrops>(context, data, notes)
                             : hopper::run<__nv_bfloat16, kDrops>(context, data, notes);
  });
}

}  // namespace snug::cuda
