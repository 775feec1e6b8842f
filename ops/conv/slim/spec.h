#pragma once

#include <cstdint>

// Convolutions whose filters are so slim that a warp holds its share of them in registers: those of narrow groups, and
// of a network's first layers. A block brings a patch of pixels to shared memory once, and every tap reads it there.
// This is what the host tells the kernels. NVRTC compiles it too.
namespace snug::mma::slim {

/// The most registers that a thread spends on filters, or on their gradient.
constexpr int kMostHeld = 144;
constexpr int kMostSlabs = kMostHeld / 8;

/// One axis. The kernel makes targets from sources: y from x, or transposed dx from dy. The filters' gradient pairs
/// them as the forward pass does. An anchor is one target, or transposed a stride's worth, each in a phase of its own.
struct Axis {
  bool transposed = false;
  int sources = 1;
  int targets = 1;
  int kernel = 1;
  int stride = 1;
  int padding = 0;
  int dilation = 1;
  int tile = 1;  // in anchors

  constexpr int phases() const { return transposed ? stride : 1; }
  constexpr int tiles() const { return (targets + phases() * tile - 1) / (phases() * tile); }
  constexpr int phase_of(int tap) const { return ((tap * dilation - padding) % phases() + phases()) % phases(); }

  /// A tap reads the source `anchor * step() + offset(tap)`.
  constexpr int step() const { return transposed ? 1 : stride; }
  constexpr int offset(int tap) const {
    return transposed ? (phase_of(tap) + padding - tap * dilation) / stride : tap * dilation - padding;
  }
  constexpr int least_offset() const { return offset(transposed ? kernel - 1 : 0); }
  /// The sources that a tile reads.
  constexpr int patch() const { return (tile - 1) * step() + offset(transposed ? 0 : kernel - 1) - least_offset() + 1; }
};

/// A kernel is compiled for these. A block's warps stand in columns, which take neighbouring target channels, and in
/// rows, which take turns at the anchors of a tile, 16 at a time.
struct Spec {
  bool sums_filters = false;
  bool bf16 = false;
  bool turing = false;
  Axis y;
  Axis x;
  int source_channels = 0;
  int target_channels = 0;
  int groups = 1;

  int warps = 8;
  int columns = 1;
  int warp_targets = 16;
  int depth = 1;           // the source channels that a warp reads, in slabs of 16
  int block_sources = 16;  // and those that a block does

  constexpr int taps() const { return y.kernel * x.kernel; }
  constexpr int group_sources() const { return source_channels / groups; }
  constexpr int group_targets() const { return target_channels / groups; }
  /// Where the source channels start that targets from this one on need.
  constexpr int first_source(int target) const { return target / group_targets() * group_sources() / 8 * 8; }
  constexpr int weights() const { return target_channels * taps() * group_sources(); }
  constexpr int held() const { return taps() * depth * warp_targets / 4 * (sums_filters ? 2 : 1); }

  constexpr int threads() const { return 32 * warps; }
  constexpr int rows() const { return warps / columns; }
  constexpr int block_targets() const { return columns * warp_targets; }
  /// So many blocks share the channels of a pixel.
  constexpr int bands() const { return (target_channels + block_targets() - 1) / block_targets(); }
  constexpr int anchors() const { return y.tile * x.tile; }
  constexpr int turns() const { return (anchors() + 15) / 16; }

  /// A stage of shared memory holds a patch, and for the filters' gradient then the tile's targets. A pixel takes an
  /// odd number of 16-byte chunks, so that eight in a row fall in different banks.
  constexpr int source_pitch() const { return (block_sources / 8 | 1) * 16; }
  constexpr int target_pitch() const { return (block_targets() / 8 | 1) * 16; }
  constexpr int patch_bytes() const { return y.patch() * x.patch() * source_pitch(); }
  constexpr int stage_bytes() const { return patch_bytes() + (sums_filters ? 16 * turns() * target_pitch() : 0); }
  constexpr int shared_bytes() const { return 2 * stage_bytes(); }
};

struct Arguments {
  const uint16_t* sources = nullptr;
  uint16_t* targets = nullptr;
  const uint16_t* filters = nullptr;
  /// Each row of warps of each slice leaves its part of the filters' gradient here.
  float* parts = nullptr;
  int tiles = 0;
  /// A slice has a block for each band, and the slices take turns at the tiles.
  int slices = 1;
};

}  // namespace snug::mma::slim
