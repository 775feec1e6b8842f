#pragma once

#include "snug/ops/attention/mma/feeders.cuh"

// A block's way through the other side's tokens.
namespace snug::mma {

/// A block's work follows from its tokens' place, so under a causal mask the longest start first. A cohort of heads is
/// small enough to stay in the cache.
SNUG_INLINE Place place_of_block(const Arguments& a) {
  const unsigned sharing = spec().heads_met();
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

/// The queries and their `dy`, or the keys and values, of one block.
struct Block {
  /// It starts to load them.
  SNUG_INLINE Block(const Arguments& a, const Place& where)
      : a(a),
        place(where),
        warp(uniform(thread_index() >> 5)),
        team_row(spec().hopper ? warp / 4 * 64 : warp * 16 * spec().tiles),
        feeder(a, where, warp),
        visibility(a, where, team_row),
        dropout(a, where) {}

  SNUG_INLINE int token(int r) const { return place.first + warp_row() + row_of(r); }

  /// Calls `work(step, scores, slopes)` for each step of `range` in which the team sees anything. The scores are scaled
  /// only if there is a bias. The slopes, dy . v, are yet to be awaited. `meanwhile()` runs while the first steps load.
  template <typename Meanwhile, typename Work>
  SNUG_INLINE void sweep(Interval range, const Meanwhile& meanwhile, const Work& work) {
    const Course course{range, place.head};
    feeder.begin(course, dropout, meanwhile);
    factor.hold();
    if (spec().needs_slopes()) slope_factor.hold();
    for (Step step = course.start(); course.has(step); step = course.after(step)) {
      feeder.enter(course, step, dropout);
      if (spec().heads_met() > 1 && step.first == range.low) dropout.turn_to(step.head);
      const Visibility::Verdict verdict = visibility.judge(step);
      if (verdict.narrow) {
        visit(step, spec().narrow_step, verdict, work);
      } else if (verdict.any) {
        visit(step, spec().step, verdict, work);
      } else {
        feeder.catch_up();
      }
      Feeder::leave(step);
    }
    // A team's products may read any of its tokens, whose place its results are about to take.
    if (spec().hopper) sync_block();
  }

  /// After the sweep.
  SNUG_INLINE void store(const Rows& rows, const Sums& sums, const float (&factors)[kMostRows]) const {
    factor.store(sums, factors, rows.at(place.first), rows.stride, spec().own_count() - place.first);
  }
  SNUG_INLINE void store(const Rows& rows, const Sums& sums, float scale) const {
    store(rows, sums, {scale, scale, scale, scale});
  }

  const Arguments& a;
  Place place;
  int warp;
  int team_row;
  Feeder feeder;
  Visibility visibility;
  Dropout dropout;
  OwnMatrix factor{0, team_row};        // of the scores
  OwnMatrix slope_factor{1, team_row};  // of dy . v

 private:
  template <typename Work>
  SNUG_INLINE void visit(Step step, int width, const Visibility::Verdict& verdict, const Work& work) {
    step.width = width;
    Scores scores;
    Scores slopes;
    dropout.enter(step);
    factor.start_dots(scores, step.matrix(0), width);
    if (spec().needs_slopes()) slope_factor.start_dots(slopes, step.matrix(1), width);
    await(scores, width, spec().needs_slopes());
    feeder.catch_up();
    if (spec().biased) add_bias(scores, a, place, step);
    visibility.hide(scores, step, verdict);
    work(step, scores, slopes);
  }
};

}  // namespace snug::mma
