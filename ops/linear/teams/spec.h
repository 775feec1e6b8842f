#pragma once

#include <cstdint>

#include "snug/ops/mma/tensor_map.h"

// The sum of two products of tall matrices on Hopper, where a team of four warps multiplies 64 rows at once. This is
// what the host tells the kernel. NVRTC compiles it too.
namespace snug::mma::teams {

constexpr int kWarps = 12;
constexpr int kRows = 16 * kWarps;  // of a tile
constexpr int kDepth = 64;          // of a stage, which holds that much of both factors
constexpr int kLeftBytes = 2 * kRows * kDepth;

struct Spec {
  bool bf16 = false;
  int columns = 128;  // of a tile: 128 or 256

  constexpr int stages() const { return columns == 256 ? 4 : 5; }
  constexpr int stage_bytes() const { return kLeftBytes + 2 * kDepth * columns; }
  /// A stage's barriers tell when it is full, and when all warps have left it.
  constexpr int full_barrier(int stage) const { return stages() * stage_bytes() + 16 * stage; }
  constexpr int empty_barrier(int stage) const { return full_barrier(stage) + 8; }
  constexpr int shared_bytes() const { return full_barrier(stages()); }
};

/// out = (first_left first_right) * scales + constant + left right, and zero in the padding.
struct Arguments {
  TensorMap maps[4];  // of those factors
  uint16_t* out = nullptr;
  const float* scales = nullptr;
  const float* constant = nullptr;
  const int64_t* samples = nullptr;  // the real ones
  int sample_rows = 0;
  int rows = 0;
  int columns = 0;
  int first_steps = 0;  // of kDepth
  int steps = 0;        // with those of the second product
  int bands = 1;        // the tiles across a row
  int tiles = 0;
  int blocks = 1;  // which take turns at the tiles
};

}  // namespace snug::mma::teams
