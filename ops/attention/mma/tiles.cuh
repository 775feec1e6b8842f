#pragma once

#include "snug/ops/attention/mma/arguments.h"
#include "snug/ops/mma/warp.cuh"

// Matrices in shared memory and in registers.
//
// Arrays have room for the largest Spec. Every loop over one is unrolled, so only what the Spec uses becomes registers.
namespace snug::mma {

SNUG_DEFINE_SPEC(Spec)

constexpr int kMostRows = 4;  // of one lane
constexpr int kMostSlabs = 16;
constexpr int kMostStep = 128;

SNUG_INLINE int warp_row() { return (thread_index() >> 5) * 16 * spec().tiles; }

/// A lane's part of a warp's FP32 matrix, as the tensor cores lay it out. Four lanes share each row.
template <int Columns>
struct Fragment {
  float at[kMostRows][Columns / 4];
};
using Scores = Fragment<kMostStep>;
using Sums = Fragment<16 * kMostSlabs>;

SNUG_INLINE int lane_rows() { return 2 * spec().tiles; }
SNUG_INLINE int lane_sums() { return 4 * spec().slabs(); }
/// Where `at[r][c]` lies in the warp's matrix.
SNUG_INLINE int row_of(int r) { return 8 * r + (lane() >> 2); }
SNUG_INLINE int column_offset(int c) { return c / 2 * 8 + c % 2; }
SNUG_INLINE int column_of(int c) { return column_offset(c) + 2 * (lane() & 3); }

template <typename Work>
SNUG_INLINE void for_each_score(int width, const Work& work) {
  SNUG_UNROLL
  for (int c = 0; c < width / 4; ++c) {
    SNUG_UNROLL
    for (int r = 0; r < lane_rows(); ++r) work(r, c);
  }
}

SNUG_INLINE int chunk_run() { return spec().chunk_run(); }

/// Tokens in shared memory.
struct Matrix {
  int address;
  int rows;

  /// The address of a chunk in the first panel.
  SNUG_INLINE int chunk(int row, int index) const {
    return address + (row * chunk_run() + (index ^ (chunk_run() == 8 ? row & 7 : (row >> 1) & 3))) * 16;
  }
  /// From such a chunk, by constants: rows in multiples of 8, and `chunks` that share no bit with its own.
  SNUG_INLINE int after(int first, int below, int chunks) const {
    return (first ^ (chunks % chunk_run() * 16)) + (chunks / chunk_run() * rows + below) * chunk_run() * 16;
  }
};

/// Shares a matrix among the block's threads, and calls `work(number, address, source, real)` for each
/// of this thread's chunks. Those beyond the `real_rows` or the head are not real, and must become zeros.
template <typename Work>
SNUG_INLINE void for_each_chunk(Matrix matrix, const uint16_t* first, int stride, int real_rows, const Work& work) {
  const int rows = matrix.rows;
  const int run = chunk_run();
  const int rows_at_once = spec().threads() / run;
  const int row = static_cast<unsigned>(thread_index()) / run;
  const int chunk = thread_index() & (run - 1);
  const int address = matrix.chunk(row, chunk);
  const int runs = spec().row_bytes() / 16 / run;
  SNUG_UNROLL
  for (int below = 0; below < rows; below += rows_at_once) {
    if (below + rows_at_once > rows && row + below >= rows) continue;
    const uint16_t* source = first + (row * stride + 8 * chunk) + int64_t{below} * stride;
    SNUG_UNROLL
    for (int i = 0; i < runs; ++i) {
      const bool in_head = 8 * (i + 1) * run <= spec().head_size || 8 * (i * run + chunk) < spec().head_size;
      work(below / rows_at_once * runs + i, matrix.after(address, below, i * run), source + 8 * i * run,
           in_head && row + below < real_rows);
    }
  }
}

/// It is there after `finish_copies` and a barrier.
SNUG_INLINE void copy_matrix(Matrix matrix, const uint16_t* first, int stride, int real_rows) {
  for_each_chunk(matrix, first, stride, real_rows,
                 [](int, int address, const uint16_t* source, bool real) { copy_chunk(address, source, real); });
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
