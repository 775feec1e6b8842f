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

  /// For a position of some tile. Where no tile passes the picture's edge, the compiler knows the answer.
  constexpr bool has_target(int position) const { return targets % (phases() * tile) == 0 || position < targets; }
  constexpr bool has_source(int position) const {
    const bool within = least_offset() >= 0 && (tiles() - 1) * tile * step() + least_offset() + patch() <= sources;
    return within || static_cast<unsigned>(position) < static_cast<unsigned>(sources);
  }
};

/// What a 1x1 convolution does to its sums before it stores them, in this order. A mask has a bit for each target.
struct Ending {
  bool biased = false;
  bool adds = false;
  bool rectifies = false;  // and writes the mask
  bool capped = false;     // as a ReLU6 is
  bool gated = false;      // by the mask, and then it sums each channel
  /// With a stride, only some of the picture's pixels have an addend. Those are these axes' targets.
  Axis addend_y;
  Axis addend_x;
  /// It sums each channel and its squares, over the real samples. Any convolution can, if it does nothing else.
  bool measures = false;

  constexpr bool any() const { return biased || adds || rectifies || gated; }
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
  Ending ending;

  int warps = 8;
  int columns = 1;
  int warp_targets = 16;
  int depth = 1;           // the source channels that a warp reads, in slabs of 16
  int block_sources = 16;  // and those that a block does

  constexpr int taps() const { return y.kernel * x.kernel; }
  constexpr int group_sources() const { return source_channels / groups; }
  constexpr int group_targets() const { return target_channels / groups; }
  constexpr int group_of(int target) const { return groups == 1 ? 0 : target / group_targets(); }
  /// Where the source channels start that targets from this one on need.
  constexpr int first_source(int target) const { return group_of(target) * group_sources() / 8 * 8; }
  /// Whether two blocks can share a multiprocessor's registers.
  constexpr bool light() const { return held() + (ending.measures ? 3 * warp_targets / 4 : 0) <= kMostHeld / 2; }
  /// These lie between kernels that run forward, so they start on what is still in L2, and end where the next starts.
  constexpr bool runs_backward() const { return sums_filters || ending.biased || ending.measures; }
  /// For the filters' gradient, so many neighbouring warps pool their targets and split the slabs. Two read half as
  /// much of the patch.
  constexpr int partners() const { return sums_filters && groups == 1 && columns > 1 && taps() * depth > 3 ? 2 : 1; }
  constexpr int weights() const { return target_channels * taps() * group_sources(); }
  constexpr int held() const {
    const int slabs = (taps() * depth + partners() - 1) / partners() * partners();
    return slabs * warp_targets / 4 * (sums_filters ? 2 : 1);
  }

  /// In floats. A measured channel has two doubles.
  constexpr int part_size() const {
    return sums_filters ? weights() : ending.gated ? target_channels : ending.measures ? 4 * target_channels : 0;
  }

  constexpr int threads() const { return 32 * warps; }
  constexpr int rows() const { return warps / columns; }
  constexpr int block_targets() const { return columns * warp_targets; }
  /// So many blocks share the channels of a pixel.
  constexpr int bands() const { return (target_channels + block_targets() - 1) / block_targets(); }
  constexpr int anchors() const { return y.tile * x.tile; }
  constexpr int turns() const { return (anchors() + 15) / 16; }

  /// A stage of shared memory holds a patch, then the tile's targets for the filters' gradient or their addends, and
  /// then a word of the mask for each anchor and column. A pixel takes an odd number of 16-byte chunks, so that eight
  /// in a row fall in different banks.
  constexpr int source_pitch() const { return (block_sources / 8 | 1) * 16; }
  constexpr int target_pitch() const { return (block_targets() / 8 | 1) * 16; }
  constexpr int patch_bytes() const { return y.patch() * x.patch() * source_pitch(); }
  constexpr int mask_offset() const {
    return patch_bytes() + (sums_filters || ending.adds ? 16 * turns() * target_pitch() : 0);
  }
  constexpr int stage_bytes() const { return mask_offset() + (ending.gated ? 16 * turns() * columns * 4 : 0); }
  constexpr int shared_bytes() const { return 2 * stage_bytes(); }
};

struct EndingData {
  const float* bias = nullptr;
  const uint16_t* addend = nullptr;
  uint8_t* mask = nullptr;
  float ceiling = 0;                 // of the ReLU
  const int64_t* samples = nullptr;  // that are measured
  int sample_pixels = 0;
};

struct Arguments {
  const uint16_t* sources = nullptr;
  uint16_t* targets = nullptr;
  const uint16_t* filters = nullptr;
  EndingData ending;
  /// Each row of warps of each slice leaves its part of the filters' gradient, or of the channels' sums, here.
  float* parts = nullptr;
  int tiles = 0;
  /// A slice has a block for each band, and the slices take turns at the tiles.
  int slices = 1;
};

}  // namespace snug::mma::slim
