#pragma once

#include <cstdint>

// Places among attention's scores. NVRTC compiles this too, so it uses no library.
namespace snug {

/// A bias this low swallows any score.
inline constexpr float kSwallowingBias = -1e30F;

/// One head of one sample.
struct Head {
  int64_t sample = 0;
  int64_t index = 0;
};

/// A number for each axis of the scores.
struct ScoreAxes {
  int64_t sample = 1;
  int64_t sequence = 1;  // within a sample
  int64_t head = 1;
  int64_t query = 1;
  int64_t key = 1;

  constexpr int64_t product() const { return sample * sequence * head * query * key; }
  /// Taking these as extents: the place of a row-major index.
  constexpr ScoreAxes place(int64_t index) const {
    return {index / (key * query * head * sequence), index / (key * query * head) % sequence,
            index / (key * query) % head, index / key % query, index % key};
  }
  /// Taking these as extents: row-major strides, with 0 where an extent of 1 is broadcast.
  constexpr ScoreAxes strides() const {
    return {sample > 1 ? key * query * head * sequence : 0, sequence > 1 ? key * query * head : 0,
            head > 1 ? key * query : 0, query > 1 ? key : 0, key > 1 ? 1 : 0};
  }
};

/// How tasks share the bias's gradient. Each adds up some square tiles of the scores' gradients, in a fixed order, for
/// one tile of the bias. Along a broadcast axis of tokens, the tiles are added up but not the places within one.
struct BiasTiling {
  static constexpr int64_t kSide = 64;

  ScoreAxes kept;      // the bias's tiles
  ScoreAxes summed;    // the scores' tiles for each of those
  int64_t slices = 1;  // of each sum, so that a small bias fills the device too
  int64_t rows = 0;    // of the result, for each head
  int64_t columns = 0;

  constexpr int64_t tasks() const { return slices * kept.product(); }

  struct Term {
    Head head;
    int64_t query = 0;
    int64_t key = 0;
  };
  /// A task takes every `slices`th term from this one on.
  constexpr int64_t first_term(int64_t task) const { return task / kept.product(); }
  constexpr Term term(int64_t task, int64_t index) const {
    const ScoreAxes a = kept.place(task % kept.product());
    const ScoreAxes b = summed.place(index);
    return {{(a.sample + b.sample) * kept.sequence * summed.sequence + a.sequence + b.sequence, a.head + b.head},
            (a.query + b.query) * kSide,
            (a.key + b.key) * kSide};
  }
  /// Where a task writes a place in its tile, or -1 beyond the result's edge.
  constexpr int64_t target(int64_t task, int64_t row, int64_t column) const {
    row += task / kept.key % kept.query * kSide;
    column += task % kept.key * kSide;
    return row < rows && column < columns ? (task / (kept.query * kept.key) * rows + row) * columns + column : -1;
  }
};

}  // namespace snug
