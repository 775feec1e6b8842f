#pragma once

#include "snug/ops/attention/mma/products.cuh"

// What the options do to a warp's scores. Rows are the block's own tokens, and columns the step's.
namespace snug::mma {

constexpr int kLowestInt = -0x7fffffff - 1;
constexpr int kHighestInt = 0x7fffffff;

/// The whole numbers from `low` to `high`, both included.
struct Interval {
  int low = kHighestInt;
  int high = kLowestInt;

  SNUG_INLINE bool has(int number) const { return low <= number && number <= high; }
  SNUG_INLINE void include(Interval other) { *this = {least(low, other.low), most(high, other.high)}; }
  SNUG_INLINE void include_warp() {
    SNUG_UNROLL
    for (int mask = 1; mask < 32; mask *= 2) include({from_lane_xor(low, mask), from_lane_xor(high, mask)});
  }
};

/// Where a block works.
struct Place {
  int sample;  // counting each sequence
  int head;    // of the queries
  int first;   // of its own tokens
};

/// One step of the other side's tokens.
struct Step {
  int head = 0;  // of the queries
  int first = 0;
  int stage = 0;
  int lap = 0;              // through the stages, modulo 2
  int width = spec().step;  // of the tokens that are worked on

  SNUG_INLINE Matrix matrix(int index) const { return {spec().stage_matrix(stage, index), spec().step}; }

  /// One word of the notes on the lane's column `c`. Both of a pair come with one load.
  template <typename Word>
  SNUG_INLINE Word note(int word, int c) const {
    struct alignas(8) Pair {
      Word at[2];
    };
    return load_shared<Pair>(spec().notes(stage, word) + 4 * column_of(c - c % 2)).at[c % 2];
  }
};

/// How far the other side's tokens may lie before and after an own one, and whether that ever hides any.
SNUG_INLINE int reach_before() { return spec().owns_keys() ? spec().ahead : spec().behind; }
SNUG_INLINE int reach_after() { return spec().owns_keys() ? spec().behind : spec().ahead; }
SNUG_INLINE bool limited_before() { return reach_before() < spec().own_count() - 1; }
SNUG_INLINE bool limited_after() { return reach_after() < spec().other_count() - 1; }

/// The other side's tokens that some of these own ones reach.
SNUG_INLINE Interval reach(int first, int last) {
  const int end = spec().other_count() - 1;
  return {limited_before() ? first - reach_before() : 0, limited_after() ? least(last + reach_after(), end) : end};
}

/// A query sees only the keys with its own tag, which is the segment, or for a hidden key a number that no query has.
struct TagSource {
  float shown = 1;
  int segment = 0;

  SNUG_INLINE static TagSource load(const Arguments& a, int sample, int token, bool of_key) {
    const int64_t place = int64_t{sample} * spec().keys + least(token, spec().keys - 1);
    return {spec().masked && of_key ? load_global(a.mask + place) : 1,
            spec().segmented ? load_global(a.segments + place) : 0};
  }
  /// From a step's notes, whose words `read(word, Type())` gives.
  template <typename Read>
  SNUG_INLINE static TagSource noted(const Read& read) {
    return {spec().notes_shown() ? read(spec().shown_word(), 0.0F) : 1,
            spec().segmented ? read(spec().segment_word(), 0) : 0};
  }
  SNUG_INLINE int tag() const { return shown == 0 ? kLowestInt : segment == kLowestInt ? 0 : segment; }
};

/// Which scores the masks leave to one warp. Its whole team agrees on `any` and `narrow`.
class Visibility {
 public:
  struct Verdict {
    bool any = false;
    bool narrow = false;
    bool crosses_edge = false;
    bool mixes_tags = false;
  };

  SNUG_INLINE Visibility(const Arguments& a, const Place& place, int team_row)
      : a_(a), first_(place.first + warp_row()), team_first_(place.first + team_row) {
    if (!spec().tagged()) return;
    SNUG_UNROLL
    for (int r = 0; r < lane_rows(); ++r) {
      row_tags_[r] = TagSource::load(a, place.sample, first_ + row_of(r), spec().owns_keys()).tag();
      tags_.include({row_tags_[r], row_tags_[r]});
    }
    if (spec().segmented || spec().owns_keys()) tags_.include_warp();
    team_tags_ = tags_;
  }

  /// The other side's tokens from the first to the last that the whole block may see.
  SNUG_INLINE Interval block_range(const Place& place) {
    Interval range = reach(place.first, least(place.first + spec().own_tokens(), spec().own_count()) - 1);
    range.low = most(range.low, 0);
    if (!spec().tagged()) return range;
    const Interval tags = spec().segmented || spec().owns_keys() ? across_warps(tags_, 0) : tags_;
    if (spec().hopper) team_tags_ = tags;
    if (spec().owns_keys() && !spec().segmented) return any_lane(tags.has(0)) ? range : Interval{0, -1};
    Interval seen;
    SNUG_UNROLL_4
    for (int token = range.low + thread_index(); token <= range.high; token += spec().threads()) {
      if (tags.has(TagSource::load(a_, place.sample, token, !spec().owns_keys()).tag())) seen.include({token, token});
    }
    seen.include_warp();
    seen = across_warps(seen, 1);
    seen = {uniform(seen.low), uniform(seen.high)};
    return seen.low <= seen.high ? seen : Interval{0, -1};
  }

  SNUG_INLINE Verdict judge(const Step& step) const {
    const int last = team_first_ + spec().team_tokens() - 1;
    const int step_last = step.first + spec().step - 1;
    const Interval some = reach(team_first_, last);
    if (team_first_ >= spec().own_count() || step.first > some.high || step_last < some.low) return {};
    const Interval all = reach(last, team_first_);
    Verdict verdict{true, spec().narrow_step > 0 && some.high - step.first < spec().narrow_step,
                    step.first < all.low || step_last > all.high};
    if (!spec().tagged()) return verdict;
    bool meets = false;
    bool differs = tags_.low != tags_.high;
    SNUG_UNROLL
    for (int i = 0; i < spec().step; i += 32) {
      const int tag =
          TagSource::noted([&](int word, auto type) {
            return load_shared<decltype(type)>(spec().notes(step.stage, word) + 4 * ((i + lane()) % spec().step));
          }).tag();
      meets |= team_tags_.has(tag);
      differs |= tag != tags_.low;
    }
    if (!any_lane(meets)) return {};
    verdict.mixes_tags = any_lane(differs);
    return verdict;
  }

  SNUG_INLINE void hide(Scores& scores, const Step& step, const Verdict& verdict) const {
    if (verdict.crosses_edge) {
      const int origin = step.first + column_of(0);
      for_each_score(step.width, [&](int r, int c) {
        const Interval seen = reach(first_ + row_of(r), first_ + row_of(r));
        const bool early = limited_before() && column_offset(c) < seen.low - origin;
        if (early || column_offset(c) > seen.high - origin) scores.at[r][c] = -infinity();
      });
    }
    if (spec().tagged() && verdict.mixes_tags) {
      for_each_score(step.width, [&](int r, int c) {
        const auto read = [&](int word, auto type) { return step.note<decltype(type)>(word, c); };
        if (TagSource::noted(read).tag() != row_tags_[r]) scores.at[r][c] = -infinity();
      });
    }
  }

 private:
  SNUG_INLINE static Interval across_warps(Interval own, int use) {
    const int address = spec().scratch() + 8 * spec().warps * use;
    if (lane() == 0) store_shared(address + 8 * (thread_index() >> 5), own);
    sync_block();
    SNUG_UNROLL
    for (int warp = 0; warp < spec().warps; ++warp) own.include(load_shared<Interval>(address + 8 * warp));
    return own;
  }

  const Arguments& a_;
  int first_;  // of the warp's tokens
  int team_first_;
  int row_tags_[kMostRows];
  Interval tags_;
  Interval team_tags_;  // or more
};

/// Scales the scores and adds the bias. Rows beyond the last token read the last one's.
SNUG_INLINE void add_bias(Scores& scores, const Arguments& a, const Place& place, const Step& step) {
  const ScoreAxes& strides = a.bias_strides;
  const float* head = a.bias + place.sample / spec().sequences * strides.sample +
                      place.sample % spec().sequences * strides.sequence + step.head * strides.head;
  const int64_t row_stride = spec().owns_keys() ? spec().key_bias_stride : spec().query_bias_stride;
  const int64_t column_stride = spec().owns_keys() ? spec().query_bias_stride : spec().key_bias_stride;
  const int origin = step.first + column_of(0);
  for_each_score(step.width, [&](int r, int c) {
    const int row = least(place.first + warp_row() + row_of(r), spec().own_count() - 1);
    const float* first = head + row * row_stride + origin * column_stride;
    const bool real = column_offset(c) < spec().other_count() - origin;
    scores.at[r][c] = fmaf(scores.at[r][c], a.scale, real ? load_global(first + column_offset(c) * column_stride) : 0);
  });
}

/// Draws one head's dropout just as WeightDropout does, or for a written one as DropoutMask does.
class Dropout {
 public:
  SNUG_INLINE Dropout(const Arguments& a, const Place& place)
      : a_(a), sample_(place.sample), first_(place.first + warp_row()) {
    turn_to(place.head);
  }

  SNUG_INLINE void turn_to(int head) {
    if (!spec().drops) return;
    const int64_t earlier = (load_global(a_.rank_first) + load_global(a_.piece_first)) * spec().sequences;
    const int64_t matrix = (earlier + sample_) * spec().heads + head;
    key_ = load_global(a_.step_key) ^ a_.dropout_key;
    if (spec().written_dropout) {
      const int turn = a_.interleaved > 1 ? sample_ % spec().sequences * spec().heads + head : 0;
      first_place_ = (matrix - turn) * spec().queries * spec().keys + turn;
      return;
    }
    key_ = split_mix(key_, matrix);
    SNUG_UNROLL
    for (int r = 0; r < lane_rows(); ++r) row_draws_[r] = draw(first_ + row_of(r), spec().owns_keys());
  }

  SNUG_INLINE uint32_t draw(int token, bool of_key) const {
    return static_cast<uint32_t>(split_mix(key_, 2 * token + (of_key ? 1 : 0))) | 1;
  }
  SNUG_INLINE uint32_t row_draw(int r) const { return row_draws_[r]; }

  /// Before `keeps`. A written dropout takes a hash for each weight, so this loop stays rolled.
  SNUG_INLINE void enter(const Step& step) {
    if (!spec().written_dropout) return;
    SNUG_UNROLL
    for (int r = 0; r < lane_rows(); ++r) {
      const int64_t row = first_ + row_of(r);
      const int64_t first =
          spec().owns_keys() ? int64_t{step.first} * spec().keys + row : row * spec().keys + step.first;
      const int64_t row_place = first_place_ + first * a_.interleaved;
      const int64_t stride = int64_t{spec().owns_keys() ? spec().keys : 1} * a_.interleaved;
      kept_[r] = 0;
      SNUG_UNROLL_4
      for (int c = 0; c < step.width / 4; ++c) {
        const uint64_t place = row_place + column_of(c) * stride;
        const auto bits = static_cast<uint32_t>(split_mix(key_, place / 4) >> (place % 4 * 16)) & 0xffff;
        kept_[r] |= (bits >= a_.threshold ? 1U : 0U) << c;
      }
    }
  }

  SNUG_INLINE bool keeps(const Step& step, int r, int c) const {
    if (!spec().drops) return true;
    if (spec().written_dropout) return kept_[r] >> c & 1;
    return row_draws_[r] * step.note<uint32_t>(spec().draw_word(), c) >= a_.threshold;
  }

 private:
  // As `random_bits`.
  SNUG_INLINE static uint64_t split_mix(uint64_t key, uint64_t place) {
    uint64_t bits = key + (place + 1) * 0x9e3779b97f4a7c15ULL;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
    return bits ^ (bits >> 31);
  }

  const Arguments& a_;
  int sample_;
  int first_;
  uint64_t key_ = 0;
  int64_t first_place_ = 0;
  uint32_t row_draws_[kMostRows] = {};
  uint32_t kept_[kMostRows] = {};
};

}  // namespace snug::mma
