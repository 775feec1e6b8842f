#pragma once

#include "snug/ops/attention/mma/arguments.h"

// Matrices in shared memory and in registers, and their products.
//
// Arrays have room for the largest Spec. Every loop over one is unrolled, so only what the Spec uses becomes registers.
namespace snug::mma {

constexpr int kMostRows = 4;  // of one lane
constexpr int kMostSlabs = 16;
constexpr int kMostStep = 64;

SNUG_INLINE int least(int a, int b) { return a < b ? a : b; }
SNUG_INLINE int most(int a, int b) { return a > b ? a : b; }
SNUG_INLINE int lane() { return thread_index() & 31; }
SNUG_INLINE int warp_row() { return (thread_index() >> 5) * 16 * spec().tiles; }

/// A lane's part of a warp's FP32 matrix, as the tensor cores lay it out. Four lanes share each row.
template <int Columns>
struct Fragment {
  float at[kMostRows][Columns / 4];
};
using Scores = Fragment<kMostStep>;
using Sums = Fragment<16 * kMostSlabs>;

SNUG_INLINE int lane_rows() { return 2 * spec().tiles; }
SNUG_INLINE int lane_scores() { return spec().step / 4; }
SNUG_INLINE int lane_sums() { return 4 * spec().slabs(); }
/// Where `at[r][c]` lies in the warp's matrix.
SNUG_INLINE int row_of(int r) { return 8 * r + (lane() >> 2); }
SNUG_INLINE int column_offset(int c) { return c / 2 * 8 + c % 2; }
SNUG_INLINE int column_of(int c) { return column_offset(c) + 2 * (lane() & 3); }

template <typename Work>
SNUG_INLINE void for_each_score(const Work& work) {
  SNUG_UNROLL
  for (int c = 0; c < lane_scores(); ++c) {
    SNUG_UNROLL
    for (int r = 0; r < lane_rows(); ++r) work(r, c);
  }
}

/// Eight features of a token.
struct alignas(16) Chunk {
  uint32_t pairs[4];
};

SNUG_INLINE int chunk_run() { return spec().chunk_run(); }
SNUG_INLINE int chunk_address(int matrix, int row, int chunk) {
  return matrix + row * spec().row_bytes() + ((chunk ^ (chunk_run() == 8 ? row & 7 : (row >> 1) & 3)) << 4);
}
/// From a chunk in the first run, by constants: `rows` in multiples of 8, and `chunks` that share no bit with its own.
SNUG_INLINE int chunk_after(int address, int rows, int chunks) {
  return (address ^ (chunks % chunk_run() * 16)) + rows * spec().row_bytes() + chunks / chunk_run() * chunk_run() * 16;
}

/// Shares `rows` tokens of a matrix among the block's threads, and calls `work(number, address, source, real)` for each
/// of this thread's chunks. Those beyond the `real_rows` or the head are not real, and must become zeros.
template <typename Work>
SNUG_INLINE void for_each_chunk(int matrix, int rows, const uint16_t* first, int stride, int real_rows,
                                const Work& work) {
  const int run = chunk_run();
  const int rows_at_once = spec().threads() / run;
  const int row = static_cast<unsigned>(thread_index()) / run;
  const int chunk = thread_index() & (run - 1);
  const int address = chunk_address(matrix, row, chunk);
  const int runs = spec().row_bytes() / 16 / run;
  SNUG_UNROLL
  for (int below = 0; below < rows; below += rows_at_once) {
    if (below + rows_at_once > rows && row + below >= rows) continue;
    const uint16_t* source = first + (row * stride + 8 * chunk) + int64_t{below} * stride;
    SNUG_UNROLL
    for (int i = 0; i < runs; ++i) {
      const bool in_head = 8 * (i + 1) * run <= spec().head_size || 8 * (i * run + chunk) < spec().head_size;
      work(below / rows_at_once * runs + i, chunk_after(address, below, i * run), source + 8 * i * run,
           in_head && row + below < real_rows);
    }
  }
}

SNUG_INLINE Chunk load_chunk(const uint16_t* source, bool real) {
  return real ? load_global(reinterpret_cast<const Chunk*>(source)) : Chunk{};
}

/// It is there after `finish_copies` and a barrier.
SNUG_INLINE void copy_matrix(int matrix, int rows, const uint16_t* first, int stride, int real_rows) {
  for_each_chunk(matrix, rows, first, stride, real_rows, [](int, int address, const uint16_t* source, bool real) {
    if (spec().turing) {
      store_shared(address, load_chunk(source, real));
    } else {
      start_copy(address, source, real);
    }
  });
}

SNUG_INLINE void multiply(float* upper, float* lower, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if (!spec().turing) return multiply_16(upper, lower, a, b0, b1);
  multiply_8(upper, lower, a[0], a[1], b0);
  multiply_8(upper, lower, a[2], a[3], b1);
}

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

/// The warp's own tokens of one matrix.
class OwnMatrix {
 public:
  SNUG_INLINE explicit OwnMatrix(int index) : matrix_(spec().own_matrix(index)) {}

  /// Once the matrix is in shared memory.
  SNUG_INLINE void hold() {
    SNUG_UNROLL
    for (int slab = 0; slab < spec().slabs(); ++slab) {
      if (spec().holds) load(slab);
    }
  }

  /// With each token of the step's matrix.
  SNUG_INLINE Scores dots(int other) {
    Scores scores;
    for_each_score([&](int r, int c) { scores.at[r][c] = 0; });
    const int first = chunk_address(other, (lane() & 7) + (lane() >> 4 << 3), (lane() >> 3) & 1);
    SNUG_UNROLL
    for (int slab = 0; slab < spec().slabs(); ++slab) {
      if (!spec().holds) load(slab);
      SNUG_UNROLL
      for (int block = 0; block < spec().step / 16; ++block) {
        uint32_t b[4];
        load_matrices(b, chunk_after(first, 16 * block, 2 * slab), false);
        multiply_tiles(scores, block, slabs_[slab], b);
      }
    }
    return scores;
  }

  /// Writes `sums` times each row's factor. They pass through this matrix, so that a lane writes whole chunks.
  SNUG_INLINE void store(const Sums& sums, const float (&factors)[kMostRows], uint16_t* first, int stride,
                         int real_rows) const {
    sync_warp();
    const int pairs = chunk_address(matrix_, warp_row() + row_of(0), 0) + 4 * (lane() & 3);
    SNUG_UNROLL
    for (int r = 0; r < lane_rows(); ++r) {
      SNUG_UNROLL
      for (int c = 0; c < lane_sums(); c += 2)
        store_shared(chunk_after(pairs, 8 * r, c / 2),
                     pack(sums.at[r][c] * factors[r], sums.at[r][c + 1] * factors[r]));
    }
    sync_warp();
    SNUG_UNROLL
    for (int below = 0; below < 16 * spec().tiles; below += 32 / chunk_run()) {
      const int row = warp_row() + below + lane() / chunk_run();
      SNUG_UNROLL
      for (int run = 0; 8 * run < spec().head_size; run += chunk_run()) {
        const int chunk = run + lane() % chunk_run();
        if (row >= real_rows || 8 * chunk >= spec().head_size) continue;
        store_global(reinterpret_cast<Chunk*>(first + (row * stride + 8 * chunk)),
                     load_shared<Chunk>(chunk_address(matrix_, row, chunk)));
      }
    }
  }

 private:
  SNUG_INLINE void load(int slab) {
    const int first = chunk_address(matrix_, warp_row() + (lane() & 15), lane() >> 4);
    SNUG_UNROLL
    for (int tile = 0; tile < spec().tiles; ++tile)
      load_matrices(slabs_[slab][tile], chunk_after(first, 16 * tile, 2 * slab), false);
  }

  int matrix_;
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

/// Adds the tokens of the step's matrix. Rounded to 16 bits, the weights lie just as a product's first factor must.
SNUG_INLINE void add_weighted(Sums& sums, const Scores& weights, int other) {
  const int first = chunk_address(other, lane() & 15, lane() >> 4);
  SNUG_UNROLL
  for (int block = 0; block < spec().step / 16; ++block) {
    uint32_t a[kMostRows / 2][4];
    SNUG_UNROLL
    for (int r = 0; r < lane_rows(); ++r) {
      a[r / 2][r % 2] = pack(weights.at[r][4 * block], weights.at[r][4 * block + 1]);
      a[r / 2][r % 2 + 2] = pack(weights.at[r][4 * block + 2], weights.at[r][4 * block + 3]);
    }
    SNUG_UNROLL
    for (int slab = 0; slab < spec().slabs(); ++slab) {
      uint32_t b[4];
      load_matrices(b, chunk_after(first, 16 * block, 2 * slab), true);
      multiply_tiles(sums, slab, a, b);
    }
  }
}

/// Over the four lanes that share a row.
SNUG_INLINE float row_sum(float part) {
  part += from_lane_xor(part, 1);
  return part + from_lane_xor(part, 2);
}
SNUG_INLINE float row_largest(float part) {
  part = fmaxf(part, from_lane_xor(part, 1));
  return fmaxf(part, from_lane_xor(part, 2));
}

}  // namespace snug::mma
