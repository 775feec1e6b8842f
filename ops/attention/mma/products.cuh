#pragma once

#include "snug/ops/attention/mma/tiles.cuh"

// The two kinds of product: of the block's own tokens with a step's, and of weights with a step's tokens. Before
// Hopper a warp loads its operands and multiplies at once. On Hopper four warps start a product, which reads shared
// memory itself, and go on until they `await` it.
namespace snug::mma {

/// Adds 16 columns to each of the warp's tiles, from column 16 * `block` on.
template <int Columns>
SNUG_INLINE void multiply_tiles(Fragment<Columns>& sums, int block, const uint32_t (&a)[kMostRows / 2][4],
                                const uint32_t (&b)[4]) {
  SNUG_UNROLL
  for (int tile = 0; tile < spec().tiles; ++tile) {
    SNUG_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int c = 4 * block + 2 * half;
      multiply(&sums.at[2 * tile][c], &sums.at[2 * tile + 1][c], a[tile], b[2 * half], b[2 * half + 1]);
    }
  }
}

/// A matrix as Hopper's products take it: its address and the step to its next panel, both in chunks.
SNUG_INLINE uint32_t describe(Matrix matrix) {
  return in_window(0) / 16 + matrix.address / 16 + (matrix.rows * 8 << 16);
}
/// What to add to that for a place in it, whose row is a multiple of 8.
SNUG_INLINE int described_offset(Matrix matrix, int row, int feature) {
  return (feature / 64 * matrix.rows + row) * 8 + feature % 64 / 8;
}

template <int Columns>
SNUG_INLINE void pin(Fragment<Columns>& sums, int columns) {
  SNUG_UNROLL
  for (int c = 0; c < columns / 4; ++c) {
    pin(sums.at[0][c]);
    pin(sums.at[1][c]);
  }
}

/// The sums of a product may be used after this. With `but_last`, one product that started later may still run.
template <int Columns>
SNUG_INLINE void await(Fragment<Columns>& sums, int columns, bool but_last = false) {
  if (!spec().hopper) return;
  await_products(but_last);
  pin(sums, columns);
}
SNUG_INLINE void await(Sums& sums) { await(sums, 16 * spec().slabs()); }

/// The warp's own tokens of one matrix.
class OwnMatrix {
 public:
  SNUG_INLINE OwnMatrix(int index, int team_row)
      : matrix_{spec().own_matrix(index), spec().own_tokens()}, team_row_(team_row) {}

  /// Once the matrix is in shared memory.
  SNUG_INLINE void hold() {
    SNUG_UNROLL
    for (int slab = 0; slab < spec().slabs(); ++slab) {
      if (spec().holds) load(slab);
    }
  }

  /// With the first `width` tokens of the step's matrix.
  SNUG_INLINE void start_dots(Scores& scores, Matrix other, int width) {
    if (spec().hopper) return start_team_dots(scores, other, width);
    for_each_score(width, [&](int r, int c) { scores.at[r][c] = 0; });
    const int first = other.chunk((lane() & 7) + (lane() >> 4 << 3), (lane() >> 3) & 1);
    SNUG_UNROLL
    for (int slab = 0; slab < spec().slabs(); ++slab) {
      if (!spec().holds) load(slab);
      SNUG_UNROLL
      for (int block = 0; block < width / 16; ++block) {
        uint32_t b[4];
        load_matrices(b, other.after(first, 16 * block, 2 * slab), false);
        multiply_tiles(scores, block, slabs_[slab], b);
      }
    }
  }

  /// Writes `sums` times each row's factor. They pass through this matrix, so that a lane writes whole chunks.
  SNUG_INLINE void store(const Sums& sums, const float (&factors)[kMostRows], uint16_t* first, int stride,
                         int real_rows) const {
    sync_warp();
    const int pairs = matrix_.chunk(warp_row() + row_of(0), 0) + 4 * (lane() & 3);
    SNUG_UNROLL
    for (int r = 0; r < lane_rows(); ++r) {
      SNUG_UNROLL
      for (int c = 0; c < lane_sums(); c += 2) {
        store_shared(matrix_.after(pairs, 8 * r, c / 2),
                     pack(sums.at[r][c] * factors[r], sums.at[r][c + 1] * factors[r]));
      }
    }
    sync_warp();
    SNUG_UNROLL
    for (int below = 0; below < 16 * spec().tiles; below += 32 / chunk_run()) {
      const int row = warp_row() + below + lane() / chunk_run();
      SNUG_UNROLL
      for (int run = 0; 8 * run < spec().head_size; run += chunk_run()) {
        const int chunk = lane() % chunk_run();
        if (row >= real_rows || 8 * (run + chunk) >= spec().head_size) continue;
        store_global(reinterpret_cast<Chunk*>(first + (row * stride + 8 * (run + chunk))),
                     load_shared<Chunk>(matrix_.after(matrix_.chunk(row, chunk), 0, run)));
      }
    }
  }

 private:
  SNUG_INLINE void load(int slab) {
    const int first = matrix_.chunk(warp_row() + (lane() & 15), lane() >> 4);
    SNUG_UNROLL
    for (int tile = 0; tile < spec().tiles; ++tile)
      load_matrices(slabs_[slab][tile], matrix_.after(first, 16 * tile, 2 * slab), false);
  }

  // Holding the left factor in registers gains up to 7%, but CUDA 13.0's assembler lets a later product overwrite them.
  SNUG_INLINE void start_team_dots(Scores& scores, Matrix other, int width) const {
    const uint32_t left = describe(matrix_) + described_offset(matrix_, team_row_, 0);
    const uint32_t right = describe(other);
    pin(scores, width);
    open_products();
    SNUG_UNROLL
    for (int slab = 0; slab < spec().slabs(); ++slab) {
      start_product(scores.at[0], scores.at[1], width, left + described_offset(matrix_, 0, 16 * slab),
                    right + described_offset(other, 0, 16 * slab), slab > 0);
    }
    close_products();
  }

  Matrix matrix_;
  int team_row_;
  uint32_t slabs_[kMostSlabs][kMostRows / 2][4];
};

SNUG_INLINE Sums zero_sums() {
  Sums sums;
  SNUG_UNROLL
  for (int r = 0; r < lane_rows(); ++r) {
    SNUG_UNROLL
    for (int c = 0; c < lane_sums(); ++c) sums.at[r][c] = 0;
  }
  return sums;
}

/// Rounded to 16 bits, 16 columns of weights lie just as a product's first factor must.
SNUG_INLINE void round_weights(uint32_t (&a)[kMostRows / 2][4], const Scores& weights, int block) {
  SNUG_UNROLL
  for (int r = 0; r < lane_rows(); ++r) {
    SNUG_UNROLL
    for (int half = 0; half < 2; ++half) {
      uint32_t& pair = a[r / 2][r % 2 + 2 * half];
      pair = pack(weights.at[r][4 * block + 2 * half], weights.at[r][4 * block + 2 * half + 1]);
      if (spec().hopper) pin(pair);
    }
  }
}

SNUG_INLINE void start_team_adding(Sums& sums, const Scores& weights, Matrix other, int width) {
  const int features = 16 * spec().slabs();
  uint32_t a[kMostStep / 16][kMostRows / 2][4];
  SNUG_UNROLL
  for (int block = 0; block < width / 16; ++block) round_weights(a[block], weights, block);
  const uint32_t right = describe(other);
  pin(sums, features);
  open_products();
  SNUG_UNROLL
  for (int block = 0; block < width / 16; ++block) {
    const auto add = [&](int first, int count) {
      start_product(&sums.at[0][first / 4], &sums.at[1][first / 4], count, a[block][0],
                    right + described_offset(other, 16 * block, first));
    };
    // The features go in powers of two, the largest first.
    SNUG_UNROLL
    for (int first = 0; first + 128 <= features; first += 128) add(first, 128);
    SNUG_UNROLL
    for (int bit = 6; bit >= 4; --bit) {
      if (features >> bit & 1) add(features >> (bit + 1) << (bit + 1), 1 << bit);
    }
  }
  close_products();
}

/// Adds the first `width` tokens of the step's matrix.
SNUG_INLINE void start_adding(Sums& sums, const Scores& weights, Matrix other, int width) {
  if (spec().hopper) return start_team_adding(sums, weights, other, width);
  const int first = other.chunk(lane() & 15, lane() >> 4);
  SNUG_UNROLL
  for (int block = 0; block < width / 16; ++block) {
    uint32_t a[kMostRows / 2][4];
    round_weights(a, weights, block);
    SNUG_UNROLL
    for (int slab = 0; slab < spec().slabs(); ++slab) {
      uint32_t b[4];
      load_matrices(b, other.after(first, 16 * block, 2 * slab), true);
      multiply_tiles(sums, slab, a, b);
    }
  }
}

}  // namespace snug::mma
