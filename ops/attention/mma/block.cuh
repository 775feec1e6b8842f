#pragma once

#include "snug/ops/attention/mma/rules.cuh"

// A block's way through the other side's tokens.
namespace snug::mma {

/// A block's work follows from its tokens' place, so under a causal mask the longest start first. A cohort of heads is
/// small enough to stay in the cache.
SNUG_INLINE Place place_of_block(const Arguments& a) {
  const unsigned sharing = spec().owns_keys() ? spec().sharing : 1;
  const unsigned heads = spec().heads / sharing;
  const unsigned blocks = (spec().own_count() + spec().own_tokens() - 1) / spec().own_tokens();
  const unsigned earlier = block_index() / (a.cohort * blocks) * a.cohort;
  const unsigned within = block_index() - earlier * blocks;
  const unsigned size = least(a.cohort, static_cast<int>(a.samples * heads - earlier));
  const unsigned number = earlier + within % size;
  const unsigned block = spec().owns_keys() ? within / size : blocks - 1 - within / size;
  return {static_cast<int>(number / heads), static_cast<int>(number % heads * sharing),
          static_cast<int>(block * spec().own_tokens())};
}

/// One head's tokens in a tensor, each `stride` elements after the last.
struct Rows {
  uint16_t* first;
  int stride;

  SNUG_INLINE uint16_t* at(int token) const { return first + int64_t{token} * stride; }
};

SNUG_INLINE Rows head_rows(uint16_t* tensor, int sample, int tokens, int heads, int head) {
  const int stride = heads * spec().head_size;
  return {tensor + int64_t{sample} * tokens * stride + head * spec().head_size, stride};
}
SNUG_INLINE int packed_heads() { return spec().heads + 2 * (spec().heads / spec().sharing); }
SNUG_INLINE Rows result_rows(uint16_t* tensor, const Place& place) {
  return head_rows(tensor, place.sample, spec().queries, spec().heads, place.head);
}
SNUG_INLINE Rows query_rows(uint16_t* tensor, const Place& place) {
  return head_rows(tensor, place.sample, spec().queries, spec().packed ? packed_heads() : spec().heads, place.head);
}
SNUG_INLINE Rows key_rows(uint16_t* tensor, const Place& place) {
  const int heads = spec().packed ? packed_heads() : spec().heads / spec().sharing;
  return head_rows(tensor, place.sample, spec().keys, heads, place.head / spec().sharing);
}

/// The factor of the scores, or with `index` 1 that of dy . v.
SNUG_INLINE Rows factor_rows(const Arguments& a, const Place& place, bool of_keys, int index) {
  if (of_keys) return key_rows(index == 0 ? a.k : a.v, place);
  return index == 0 ? query_rows(a.q, place) : result_rows(a.dy, place);
}

SNUG_INLINE int64_t query_row(const Place& place, int query) {
  return (int64_t{place.sample} * spec().heads + place.head) * spec().queries + query;
}

/// Copies the other side's two matrices and its notes into the stages. The next step travels while the block works on
/// this one: by asynchronous copies, or on Turing in registers.
class Feeder {
 public:
  SNUG_INLINE Feeder(const Arguments& a, const Place& place, const Dropout& dropout)
      : a_(a), place_(place), dropout_(dropout) {
    SNUG_UNROLL
    for (int i = 0; i < 2; ++i) rows_[i] = factor_rows(a, place, !spec().owns_keys(), i);
  }

  SNUG_INLINE void start(const Step& step) {
    SNUG_UNROLL
    for (int i = 0; i < 2; ++i) {
      if (!spec().turing) copy(step, i);
      if (!spec().prefetches) continue;
      chunks(step, i, [&](int n, int, const uint16_t* source, bool real) { ahead_[i][n] = load_chunk(source, real); });
    }
    if (thread_index() >= spec().step) return;
    const int token = step.first + thread_index();
    if (spec().tagged()) tag_ = TagSource::load(a_, place_.sample, token, !spec().owns_keys());
    if (spec().owns_keys()) query_ = load_global(a_.notes + query_row(place_, least(token, spec().queries - 1)));
  }

  /// The whole block has the step after this.
  SNUG_INLINE void finish(const Step& step) {
    if (spec().stages() == 1) sync_block();
    SNUG_UNROLL
    for (int i = 0; i < 2 && spec().turing; ++i) {
      if (!spec().prefetches) copy(step, i);
      if (!spec().prefetches) continue;
      chunks(step, i, [&](int n, int address, const uint16_t*, bool) { store_shared(address, ahead_[i][n]); });
    }
    if (thread_index() < spec().step) write_notes(step);
    finish_copies();
    sync_block();
  }

 private:
  SNUG_INLINE void copy(const Step& step, int i) const {
    copy_matrix(step.matrix(i), spec().step, rows_[i].at(step.first), rows_[i].stride,
                spec().other_count() - step.first);
  }
  template <typename Work>
  SNUG_INLINE void chunks(const Step& step, int i, const Work& work) const {
    for_each_chunk(step.matrix(i), spec().step, rows_[i].at(step.first), rows_[i].stride,
                   spec().other_count() - step.first, work);
  }

  SNUG_INLINE void write_notes(const Step& step) const {
    const auto write = [&](int word, auto value) {
      store_shared(spec().notes(step.stage, word) + 4 * thread_index(), value);
    };
    if (spec().tagged()) write(spec().tag_word(), tag_.tag());
    if (spec().draws())
      write(spec().draw_word(), spec().owns_keys() ? query_.draw : dropout_.draw(step.first + thread_index(), true));
    if (!spec().owns_keys()) return;
    write(spec().sum_word(), query_.log2_sum);
    write(spec().delta_word(), query_.delta);
    if (spec().biased) write(spec().peak_word(), query_.peak);
  }

  const Arguments& a_;
  const Place& place_;
  const Dropout& dropout_;
  Rows rows_[2];
  Chunk ahead_[2][kMostChunksAhead];
  TagSource tag_;
  QueryNote query_{};
};

/// The queries and their `dy`, or the keys and values, of one block.
struct Block {
  /// It starts to load them.
  SNUG_INLINE Block(const Arguments& a, const Place& where) : a(a), place(where), visibility(a, where) {
    copy_own(0);
    if (spec().needs_slopes()) copy_own(1);
  }

  SNUG_INLINE int token(int r) const { return place.first + warp_row() + row_of(r); }

  /// Calls `work(step, scores)` for each step of `range` in which the warp sees anything. The scores are scaled only if
  /// there is a bias. `meanwhile()` runs while the first step loads.
  template <typename Meanwhile, typename Work>
  SNUG_INLINE void sweep(Interval range, Dropout& dropout, const Meanwhile& meanwhile, const Work& work) {
    Feeder feeder(a, place, dropout);
    Step step{0, range.low};
    if (step.first <= range.high) feeder.start(step);
    meanwhile();
    finish_copies();
    sync_block();
    factor.hold();
    if (spec().needs_slopes()) slope_factor.hold();
    while (step.first <= range.high) {
      feeder.finish(step);
      const Step next{spec().stages() - 1 - step.stage, step.first + spec().step};
      if (next.first <= range.high) feeder.start(next);
      if (const Visibility::Verdict verdict = visibility.judge(step); verdict.any) {
        dropout.enter(step);
        Scores scores = factor.dots(step.matrix(0));
        if (spec().biased) add_bias(scores, a, place, step);
        visibility.hide(scores, step, verdict);
        work(step, scores);
      }
      step = next;
    }
  }

  /// After the last sweep.
  SNUG_INLINE void store(const Rows& rows, const Sums& sums, const float (&factors)[kMostRows]) const {
    factor.store(sums, factors, rows.at(place.first), rows.stride, spec().own_count() - place.first);
  }
  SNUG_INLINE void store(const Rows& rows, const Sums& sums, float scale) const {
    store(rows, sums, {scale, scale, scale, scale});
  }

  const Arguments& a;
  Place place;
  Visibility visibility;
  OwnMatrix factor{0};        // of the scores
  OwnMatrix slope_factor{1};  // of dy . v

 private:
  SNUG_INLINE void copy_own(int index) const {
    const Rows rows = factor_rows(a, place, spec().owns_keys(), index);
    copy_matrix(spec().own_matrix(index), spec().own_tokens(), rows.at(place.first), rows.stride,
                spec().own_count() - place.first);
  }
};

}  // namespace snug::mma
