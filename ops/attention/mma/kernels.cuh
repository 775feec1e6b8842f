#pragma once

#include "snug/ops/attention/mma/block.cuh"

// Flash attention on tensor cores, for Turing and later. Each gradient computes the weights again, so that no sum is
// shared between blocks.
namespace snug::mma {

constexpr float kLog2E = 1.44269504F;
constexpr float kLowestFloat = -3.40282347e38F;

// A score less its row's shift goes to `power_of_2`. Without a bias, one factor scales it and changes its base. With
// one, the base changes last, since a mask's -3e38 would overflow.
SNUG_INLINE float before_shift(const Arguments& a) { return spec().biased ? 1 : a.scale * kLog2E; }
SNUG_INLINE float after_shift() { return spec().biased ? kLog2E : 1; }

// The softmax runs along with the keys: when a query meets a larger score, what it has summed so far shrinks.
SNUG_INLINE void attend(const Arguments& a) {
  Block block(a, place_of_block(a));
  const float unit = before_shift(a);
  float largest[kMostRows] = {kLowestFloat, kLowestFloat, kLowestFloat, kLowestFloat};
  float sums[kMostRows] = {};  // of this lane's columns
  Sums y = zero_sums();
  const auto take = [&](const Step& step, Scores& scores, Scores& /*slopes*/) {
    SNUG_UNROLL
    for (int r = 0; r < lane_rows(); ++r) {
      float top = scores.at[r][0];
      SNUG_UNROLL
      for (int c = 1; c < step.width / 4; ++c) top = fmaxf(top, scores.at[r][c]);
      const float larger = fmaxf(largest[r], row_largest(top) * unit);
      const float shrink = power_of_2((largest[r] - larger) * after_shift());
      largest[r] = larger;
      sums[r] *= shrink;
      SNUG_UNROLL
      for (int c = 0; c < lane_sums(); ++c) y.at[r][c] *= shrink;
    }
    for_each_score(step.width, [&](int r, int c) {
      const float weight = power_of_2(fmaf(scores.at[r][c], unit, -largest[r]) * after_shift());
      sums[r] += weight;
      scores.at[r][c] = block.dropout.keeps(step, r, c) ? weight : 0;
    });
    start_adding(y, scores, step.matrix(1), step.width);
    await(y);
  };
  block.sweep(
      block.visibility.block_range(block.place), [] {}, take);

  float factors[kMostRows] = {};
  SNUG_UNROLL
  for (int r = 0; r < lane_rows(); ++r) {
    const float sum = row_sum(sums[r]);
    factors[r] = sum == 0 ? 0 : quotient(a.kept_scale, sum);
    if (column_of(0) > 0 || block.token(r) >= spec().queries) continue;
    const int64_t row = query_row(block.place, block.token(r));
    if (spec().biased) store_global(a.peaks + row, sum == 0 ? 0 : largest[r]);
    const float log2_sum = (spec().biased ? 0 : largest[r]) + logarithm_2(sum);
    store_global(a.log_sums + row, sum == 0 ? infinity() : log2_sum * (1 / kLog2E));
  }
  block.store(result_rows(a.y, block.place), y, factors);
}

SNUG_INLINE float weight_of(const Arguments& a, float score, const QueryNote& query) {
  return power_of_2(spec().biased ? fmaf(score - query.peak, kLog2E, -query.log2_sum)
                                  : fmaf(score, before_shift(a), -query.log2_sum));
}

// Dropout's scale is left for the end.
SNUG_INLINE float score_gradient(float weight, float slope, bool kept, const QueryNote& query) {
  return spec().fills && query.peak <= kSwallowingBias ? 0 : weight * ((kept ? slope : 0) - query.delta);
}

// The four lanes of the query's row each take a quarter of dy . y.
SNUG_INLINE QueryNote note_query(const Block& block, int r) {
  const Arguments& a = block.a;
  const int query = least(block.token(r), spec().queries - 1);
  const uint16_t* y = result_rows(a.y, block.place).at(query);
  const uint16_t* dy = result_rows(a.dy, block.place).at(query);
  float delta = 0;
  SNUG_UNROLL
  for (int first = 0; first < spec().head_size; first += 32) {
    const int feature = first + 8 * (lane() & 3);
    const Chunk left = load_chunk(y + feature, feature < spec().head_size);
    const Chunk right = load_chunk(dy + feature, feature < spec().head_size);
    SNUG_UNROLL
    for (int i = 0; i < 8; ++i)
      delta = fmaf(unpack(left.pairs[i / 2], i % 2), unpack(right.pairs[i / 2], i % 2), delta);
  }
  const int64_t row = query_row(block.place, query);
  return {load_global(a.log_sums + row) * kLog2E, row_sum(delta) * a.kept_share,
          spec().biased ? load_global(a.peaks + row) : 0, block.dropout.row_draw(r)};
}

// Calls `work(step, the scores' gradients)` for a block of queries.
template <typename Work>
SNUG_INLINE void sweep_score_gradients(Block& block, Interval keys, const Work& work) {
  const Arguments& a = block.a;
  QueryNote queries[kMostRows];
  const auto note_queries = [&] {
    SNUG_UNROLL
    for (int r = 0; r < lane_rows(); ++r) queries[r] = note_query(block, r);
    SNUG_UNROLL
    for (int r = 0; r < lane_rows(); ++r) {
      if (spec().job == Job::query_gradient && column_of(0) == 0 && block.token(r) < spec().queries)
        store_global(a.notes + query_row(block.place, block.token(r)), queries[r]);
    }
  };
  block.sweep(keys, note_queries, [&](const Step& step, Scores& scores, Scores& slopes) {
    for_each_score(step.width, [&](int r, int c) { scores.at[r][c] = weight_of(a, scores.at[r][c], queries[r]); });
    await(slopes, step.width);
    for_each_score(step.width, [&](int r, int c) {
      scores.at[r][c] = score_gradient(scores.at[r][c], slopes.at[r][c], block.dropout.keeps(step, r, c), queries[r]);
    });
    work(step, scores);
  });
}

SNUG_INLINE void differentiate_queries(const Arguments& a) {
  Block block(a, place_of_block(a));
  const Interval keys = block.visibility.block_range(block.place);
  Sums dq = zero_sums();
  sweep_score_gradients(block, keys, [&](const Step& step, const Scores& gradients) {
    start_adding(dq, gradients, step.matrix(0), step.width);
    await(dq);
  });
  block.store(query_rows(a.dq, block.place), dq, a.scale * a.kept_scale);
}

// A block has one step of its own tokens, within one of BiasTiling's tasks.
SNUG_INLINE void differentiate_bias(const Arguments& a) {
  const BiasTiling& tiling = a.bias_tiling;
  const unsigned across = BiasTiling::kSide / spec().step;
  const unsigned parts = most(BiasTiling::kSide / spec().own_tokens(), 1) * across;
  const unsigned task = block_index() / parts;
  const int row = block_index() % parts / across * spec().own_tokens();
  const int column = block_index() % across * spec().step;
  Scores sums;
  for_each_score(spec().step, [&](int r, int c) { sums.at[r][c] = 0; });
  for (int64_t index = tiling.first_term(task); index < tiling.summed.product(); index += tiling.slices) {
    const BiasTiling::Term term = tiling.term(task, index);
    const Place place{static_cast<int>(term.head.sample), static_cast<int>(term.head.index),
                      static_cast<int>(term.query) + row};
    const int key = static_cast<int>(term.key) + column;
    const Interval near = reach(place.first, place.first + spec().own_tokens() - 1);
    if (place.first >= spec().queries || key > near.high || key + spec().step <= near.low) continue;
    sync_block();
    Block block(a, place);
    sweep_score_gradients(block, {key, key}, [&](const Step&, const Scores& gradients) {
      // Another term may have a real query in a row that this one lacks.
      for_each_score(spec().step,
                     [&](int r, int c) { sums.at[r][c] += block.token(r) < spec().queries ? gradients.at[r][c] : 0; });
    });
  }
  const int64_t corner = tiling.target(task, 0, 0);
  const auto rows = static_cast<int>(tiling.rows - corner / tiling.columns % tiling.rows);
  const auto columns = static_cast<int>(tiling.columns - corner % tiling.columns);
  for_each_score(spec().step, [&](int r, int c) {
    const int i = row + warp_row() + row_of(r);
    const int j = column + column_of(c);
    if (i < rows && j < columns)
      store_global(a.bias_gradient + corner + i * tiling.columns + j, sums.at[r][c] * a.kept_scale);
  });
}

// Here the rows are keys, and the block meets each head of the queries that shares them.
SNUG_INLINE void differentiate_keys(const Arguments& a) {
  const bool makes_dk = spec().job != Job::value_gradient;
  const bool makes_dv = spec().job != Job::key_gradient;
  Block block(a, place_of_block(a));
  const Interval queries = block.visibility.block_range(block.place);
  Sums dk = zero_sums();
  Sums dv = zero_sums();
  const auto take = [&](const Step& step, Scores& scores, Scores& slopes) {
    const auto query = [&](int c) {
      return QueryNote{step.note<float>(spec().sum_word(), c), step.note<float>(spec().delta_word(), c),
                       spec().biased ? step.note<float>(spec().peak_word(), c) : 0, 0};
    };
    for_each_score(step.width, [&](int r, int c) { scores.at[r][c] = weight_of(a, scores.at[r][c], query(c)); });
    if (makes_dk) await(slopes, step.width);
    for_each_score(step.width, [&](int r, int c) {
      const bool kept = block.dropout.keeps(step, r, c);
      if (makes_dk) slopes.at[r][c] = score_gradient(scores.at[r][c], slopes.at[r][c], kept, query(c));
      if (!kept) scores.at[r][c] = 0;
    });
    if (makes_dv) start_adding(dv, scores, step.matrix(1), step.width);
    if (makes_dk) start_adding(dk, slopes, step.matrix(0), step.width);
    if (makes_dv) await(dv);
    if (makes_dk) await(dk);
  };
  block.sweep(
      queries, [] {}, take);
  if (makes_dk) block.store(key_rows(a.dk, block.place), dk, a.scale * a.kept_scale);
  if (makes_dv) block.store(key_rows(a.dv, block.place), dv, a.kept_scale);
}

SNUG_INLINE void run_block(const Arguments& a) {
  if (spec().job == Job::result) return attend(a);
  if (spec().job == Job::query_gradient) return differentiate_queries(a);
  if (spec().job == Job::bias_gradient) return differentiate_bias(a);
  differentiate_keys(a);
}

}  // namespace snug::mma
