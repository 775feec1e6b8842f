#pragma once

#include "snug/ops/linear/teams/spec.h"
#include "snug/ops/mma/warp.cuh"

namespace snug::mma::teams {

SNUG_DEFINE_SPEC(Spec)

/// A place in the ring of stages.
struct Stage {
  int index = 0;
  int lap = 0;

  SNUG_INLINE int address() const { return index * spec().stage_bytes(); }
  SNUG_INLINE void advance() {
    if (++index < spec().stages()) return;
    index = 0;
    lap ^= 1;
  }
};

/// The first warp asks the copy engine for each step of the block's tiles, with no pause between tiles.
class Feeder {
 public:
  SNUG_INLINE void start_next(const Arguments& a) {
    if (tile_ >= a.tiles) return;
    await_phase(spec().empty_barrier(stage_.index), stage_.lap ^ 1);
    if (elected()) {
      const int full = spec().full_barrier(stage_.index);
      const bool is_first = step_ < a.first_steps;
      const TensorMap* factors = &a.maps[is_first ? 0 : 2];
      const int depth = (is_first ? step_ : step_ - a.first_steps) * kDepth;
      expect_bytes(full, spec().stage_bytes());
      start_tile(stage_.address(), factors[0], depth, 0, row_, 0, full);
      SNUG_UNROLL
      for (int column = 0; column < spec().columns; column += 64)
        start_tile(stage_.address() + kLeftBytes + 2 * kDepth * column, factors[1], column_ + column, 0, depth, 0,
                   full);
      arrive(full);
    }
    stage_.advance();
    if (++step_ == a.steps) begin(a, tile_ + a.blocks);
  }

  SNUG_INLINE void begin(const Arguments& a, int tile) {
    tile_ = tile;
    row_ = tile / a.bands * kRows;
    column_ = tile % a.bands * spec().columns;
    step_ = 0;
  }

 private:
  Stage stage_;
  int tile_ = 0;
  int row_ = 0;
  int column_ = 0;
  int step_ = 0;
};

class Warp {
 public:
  SNUG_INLINE explicit Warp(const Arguments& a) : a_(a) {
    if (number_ == 0 && elected()) {
      for (int stage = 0; stage < spec().stages(); ++stage) {
        make_barrier(spec().full_barrier(stage), 1);
        make_barrier(spec().empty_barrier(stage), kWarps);
      }
      publish_barriers();
    }
    sync_block();
    feeder_.begin(a, static_cast<int>(block_index()));
    // Of the other two stages, one is being multiplied, and one may not yet have been left.
    for (int ahead = 0; number_ == 0 && ahead < spec().stages() - 2; ++ahead) feeder_.start_next(a);
  }

  SNUG_INLINE void make_tile(int tile) {
    const int column = tile % a_.bands * spec().columns;
    multiply(a_.first_steps, false);
    scale(column);
    multiply(a_.steps - a_.first_steps, true);
    store(tile / a_.bands * kRows + 16 * number_ + (lane() >> 2), column);
  }

 private:
  SNUG_INLINE void multiply(int steps, bool adds) {
    int before = 0;
    pin_sums();
    SNUG_NO_UNROLL
    for (int step = 0; step < steps; ++step) {
      if (number_ == 0) feeder_.start_next(a_);
      await_phase(spec().full_barrier(stage_.index), stage_.lap);
      // In chunks of 16 bytes. The upper half of `right` is the way to its next 64 columns.
      const uint32_t start = in_window(stage_.address()) / 16;
      const uint32_t left = start + number_ / 4 * 64 * 8;
      const uint32_t right = start + kLeftBytes / 16 + (kDepth * 8 << 16);
      open_products();
      SNUG_UNROLL
      for (int depth = 0; depth < kDepth; depth += 16) {
        SNUG_UNROLL
        for (int column = 0; column < spec().columns; column += 128) {
          start_product(&sums_[0][column / 4], &sums_[1][column / 4], 128, left + depth / 8,
                        right + (column / 64 * kDepth + depth) * 8, adds || step > 0 || depth > 0, true);
        }
      }
      close_products();
      await_products(true);
      if (step > 0) leave(before);
      before = stage_.index;
      stage_.advance();
    }
    await_products(false);
    pin_sums();
    leave(before);
  }

  SNUG_INLINE static void leave(int stage) {
    sync_warp();
    if (elected()) arrive(spec().empty_barrier(stage));
  }

  SNUG_INLINE void pin_sums() {
    SNUG_UNROLL
    for (int i = 0; i < spec().columns / 2; ++i) pin(sums_[i % 2][i / 2]);
  }

  SNUG_INLINE void scale(int first_column) {
    SNUG_UNROLL
    for (int c = 0; c < spec().columns / 4; ++c) {
      const int column = least(first_column + c / 2 * 8, a_.columns - 8) + 2 * (lane() & 3) + c % 2;
      const float factor = load_global(a_.scales + column);
      const float constant = load_global(a_.constant + column);
      sums_[0][c] = fmaf(sums_[0][c], factor, constant);
      sums_[1][c] = fmaf(sums_[1][c], factor, constant);
    }
  }

  /// Four lanes have a pair of each eight columns. They trade, so that each has all the pairs of one eight.
  SNUG_INLINE static void trade(Chunk& chunk) {
    SNUG_UNROLL
    for (int apart = 1; apart < 4; apart *= 2) {
      const bool is_upper = (lane() & apart) != 0;
      SNUG_UNROLL
      for (int i = 0; i < 4; ++i) {
        if ((i & apart) != 0) continue;
        uint32_t& low = chunk.pairs[i];
        uint32_t& high = chunk.pairs[i + apart];
        const uint32_t got = from_lane_xor(is_upper ? low : high, apart);
        low = is_upper ? got : low;
        high = is_upper ? high : got;
      }
    }
  }

  SNUG_INLINE void store(int first_row, int first_column) const {
    const auto real_rows = static_cast<int>(load_global(a_.samples)) * a_.sample_rows;
    SNUG_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + 8 * half;
      SNUG_UNROLL
      for (int c = 0; c < spec().columns / 4; c += 8) {
        Chunk chunk;
        SNUG_UNROLL
        for (int i = 0; i < 4; ++i)
          chunk.pairs[i] = row < real_rows ? pack(sums_[half][c + 2 * i], sums_[half][c + 2 * i + 1]) : 0;
        trade(chunk);
        const int column = first_column + 4 * c + 8 * (lane() & 3);
        if (row < a_.rows && column < a_.columns)
          store_global(reinterpret_cast<Chunk*>(a_.out + int64_t{row} * a_.columns + column), chunk);
      }
    }
  }

  const Arguments& a_;
  int number_ = uniform(thread_index() >> 5);
  Feeder feeder_;
  Stage stage_;
  float sums_[2][64] = {};  // of the lane's two rows
};

SNUG_INLINE void run_block(const Arguments& a) {
  Warp warp(a);
  for (auto tile = static_cast<int>(block_index()); tile < a.tiles; tile += a.blocks) warp.make_tile(tile);
}

}  // namespace snug::mma::teams
