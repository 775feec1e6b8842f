#pragma once

#include "snug/ops/conv/slim/spec.h"
#include "snug/ops/mma/warp.cuh"

// Arrays have room for the largest Spec. Every loop over one is unrolled, so only what the Spec uses becomes registers.
namespace snug::mma::slim {

SNUG_DEFINE_SPEC(Spec)

/// A warp's share of the work.
struct Share {
  int slice = static_cast<int>(block_index() / spec().bands());
  int row = (thread_index() >> 5) / spec().columns;
  int block_target = static_cast<int>(block_index() % spec().bands()) * spec().block_targets();
  int block_source = spec().first_source(block_target);
  int target = block_target + (thread_index() >> 5) % spec().columns * spec().warp_targets;
  int source = spec().first_source(target);

  SNUG_INLINE bool idle() const { return target >= spec().target_channels; }

  /// For `load_matrices`: the lane's place in the patch for 16 anchors and a slab, before a tap's offset.
  SNUG_INLINE int patch_address(int turn) const {
    const int anchor = least(16 * turn + (lane() & 15), spec().anchors() - 1);
    const int pixel =
        anchor / spec().x.tile * spec().y.step() * spec().x.patch() + anchor % spec().x.tile * spec().x.step();
    return pixel * spec().source_pitch() + 2 * (source - block_source) + 16 * (lane() >> 4);
  }
};

/// The filters are taken in slabs: 16 source channels under one tap.
SNUG_INLINE int slabs() { return spec().taps() * spec().depth; }
SNUG_INLINE int tap_y(int slab) { return slab / spec().depth / spec().x.kernel; }
SNUG_INLINE int tap_x(int slab) { return slab / spec().depth % spec().x.kernel; }
SNUG_INLINE int slab_offset(int slab) {
  const int down = spec().y.offset(tap_y(slab)) - spec().y.least_offset();
  const int right = spec().x.offset(tap_x(slab)) - spec().x.least_offset();
  return (down * spec().x.patch() + right) * spec().source_pitch() + 32 * (slab % spec().depth);
}

/// Of the weight that joins a target to the slab's source `within`, or -1 if they are in different groups.
SNUG_INLINE int weight_index(const Share& share, int target, int slab, int within) {
  const int group = target / spec().group_targets();
  const int source = share.source + 16 * (slab % spec().depth) + within - group * spec().group_sources();
  if (group >= spec().groups || source < 0 || source >= spec().group_sources()) return -1;
  const int tap = slab / spec().depth;
  if (!spec().y.transposed) return (target * spec().taps() + tap) * spec().group_sources() + source;
  return ((group * spec().group_sources() + source) * spec().taps() + tap) * spec().group_targets() +
         target % spec().group_targets();
}
/// Whether the weights of an even source and the next lie in one aligned pair.
SNUG_INLINE bool weights_pair_up() { return !spec().y.transposed && spec().group_sources() % 2 == 0; }

class Tile {
 public:
  SNUG_INLINE explicit Tile(int index)
      : sample_(index / spec().x.tiles() / spec().y.tiles()),
        top_(index / spec().x.tiles() % spec().y.tiles() * spec().y.tile),
        left_(index % spec().x.tiles() * spec().x.tile) {}

  /// The pixel of an anchor's target, or -1 outside the tile or the picture.
  SNUG_INLINE int target_pixel(int anchor, int phase_y, int phase_x) const {
    const int row = (top_ + anchor / spec().x.tile) * spec().y.phases() + phase_y;
    const int column = (left_ + anchor % spec().x.tile) * spec().x.phases() + phase_x;
    if (anchor >= spec().anchors() || row >= spec().y.targets || column >= spec().x.targets) return -1;
    return (sample_ * spec().y.targets + row) * spec().x.targets + column;
  }

  SNUG_INLINE void start_copies(const Arguments& a, const Share& share, int stage) const {
    copy_pixels(stage, spec().y.patch() * spec().x.patch(), spec().block_sources, spec().source_pitch(), a.sources,
                spec().source_channels, share.block_source, [&](int place) { return source_pixel(place); });
    if (!spec().sums_filters) return;
    copy_pixels(stage + spec().patch_bytes(), 16 * spec().turns(), spec().block_targets(), spec().target_pitch(),
                a.targets, spec().target_channels, share.block_target,
                [&](int anchor) { return target_pixel(anchor, 0, 0); });
  }

 private:
  SNUG_INLINE int source_pixel(int place) const {
    const int row = top_ * spec().y.step() + spec().y.least_offset() + place / spec().x.patch();
    const int column = left_ * spec().x.step() + spec().x.least_offset() + place % spec().x.patch();
    if (row < 0 || row >= spec().y.sources || column < 0 || column >= spec().x.sources) return -1;
    return (sample_ * spec().y.sources + row) * spec().x.sources + column;
  }

  // Brings `width` channels from `first` on of each of `count` pixels. Those that the tensor lacks become zeros.
  template <typename PixelAt>
  SNUG_INLINE static void copy_pixels(int address, int count, int width, int pitch, const uint16_t* tensor,
                                      int channels, int first, const PixelAt& pixel_at) {
    SNUG_UNROLL_4
    for (int chunk = thread_index(); chunk < count * (width / 8); chunk += spec().threads()) {
      const int place = chunk / (width / 8);
      const int channel = chunk % (width / 8) * 8;
      const int pixel = pixel_at(place);
      const bool real = pixel >= 0 && first + channel < channels;
      copy_chunk(address + place * pitch + 2 * channel, tensor + (real ? pixel * channels + first + channel : 0), real);
    }
  }

  int sample_;
  int top_;
  int left_;
};

/// Calls `work(tile, stage, turn)` for the warp's anchors, while the next tile travels.
template <typename Work>
SNUG_INLINE void for_each_turn(const Arguments& a, const Share& share, const Work& work) {
  int stage = 0;
  for (int tile = share.slice; tile < a.tiles; tile += a.slices) {
    finish_copies();
    sync_block();
    const int other_stage = spec().stage_bytes() - stage;
    if (tile + a.slices < a.tiles) Tile(tile + a.slices).start_copies(a, share, other_stage);
    for (int turn = share.row; turn < spec().turns() && !share.idle(); turn += spec().rows())
      work(Tile(tile), stage, turn);
    stage = other_stage;
  }
}

template <typename T, int Count>
struct alignas(Count * sizeof(T)) Run {
  T at[Count];
};

SNUG_INLINE uint32_t load_weights(const Arguments& a, const Share& share, int target, int slab, int within) {
  const int index = weight_index(share, target, slab, within);
  if (weights_pair_up()) return index < 0 ? 0 : load_global(reinterpret_cast<const uint32_t*>(a.filters + index));
  const int next = weight_index(share, target, slab, within + 1);
  return (index < 0 ? 0U : load_global(a.filters + index)) | (next < 0 ? 0U : load_global(a.filters + next)) << 16;
}

/// A warp makes `Eights` times 8 target channels. It shuffles them among the products, so that each lane's lie side by
/// side.
template <int Eights>
SNUG_INLINE void convolve(const Arguments& a, const Share& share) {
  uint32_t weights[kMostSlabs][Eights][2];
  SNUG_UNROLL
  for (int slab = 0; slab < slabs(); ++slab) {
    SNUG_UNROLL
    for (int i = 0; i < 2 * Eights; ++i) {
      const int target = share.target + (lane() >> 3) * 2 * Eights + i / 2 * 2 + (lane() >> 2 & 1);
      weights[slab][i / 2][i % 2] = load_weights(a, share, target, slab, i % 2 * 8 + 2 * (lane() & 3));
    }
  }
  const int channel = share.target + (lane() & 3) * 2 * Eights;
  for_each_turn(a, share, [&](const Tile& tile, int stage, int turn) {
    const int address = stage + share.patch_address(turn);
    SNUG_UNROLL
    for (int phase = 0; phase < spec().y.phases() * spec().x.phases(); ++phase) {
      const int phase_y = phase / spec().x.phases();
      const int phase_x = phase % spec().x.phases();
      float sums[2][Eights][2] = {};
      SNUG_UNROLL
      for (int slab = 0; slab < slabs(); ++slab) {
        if (spec().y.phase_of(tap_y(slab)) != phase_y || spec().x.phase_of(tap_x(slab)) != phase_x) continue;
        uint32_t pixels[4];
        load_matrices(pixels, address + slab_offset(slab), false);
        SNUG_UNROLL
        for (int i = 0; i < Eights; ++i)
          multiply(sums[0][i], sums[1][i], pixels, weights[slab][i][0], weights[slab][i][1]);
      }
      SNUG_UNROLL
      for (int half = 0; half < 2; ++half) {
        Run<uint32_t, Eights> run;
        SNUG_UNROLL
        for (int i = 0; i < Eights; ++i) run.at[i] = pack(sums[half][i][0], sums[half][i][1]);
        const int pixel = tile.target_pixel(16 * turn + 8 * half + (lane() >> 2), phase_y, phase_x);
        if (pixel >= 0 && channel < spec().target_channels)
          store_global(reinterpret_cast<decltype(run)*>(a.targets + (pixel * spec().target_channels + channel)), run);
      }
    }
  });
}

SNUG_INLINE void sum_filters(const Arguments& a, const Share& share) {
  float sums[kMostSlabs][2][2][2] = {};  // by the half of the targets, and of the slab
  const int lane_target = spec().patch_bytes() + ((lane() & 7) + 8 * (lane() >> 4)) * spec().target_pitch() +
                          2 * (share.target - share.block_target + (lane() & 8));
  for_each_turn(a, share, [&](const Tile& /*tile*/, int stage, int turn) {
    uint32_t targets[4];
    load_matrices(targets, stage + lane_target + 16 * turn * spec().target_pitch(), true);
    const int address = stage + share.patch_address(turn);
    SNUG_UNROLL
    for (int slab = 0; slab < slabs(); ++slab) {
      uint32_t pixels[4];
      load_matrices(pixels, address + slab_offset(slab), true);
      multiply(sums[slab][0][0], sums[slab][1][0], targets, pixels[0], pixels[1]);
      multiply(sums[slab][0][1], sums[slab][1][1], targets, pixels[2], pixels[3]);
    }
  });
  float* part = a.parts + int64_t{share.slice * spec().rows() + share.row} * spec().weights();
  SNUG_UNROLL
  for (int slab = 0; slab < slabs(); ++slab) {
    SNUG_UNROLL
    for (int i = 0; i < 8; i += weights_pair_up() ? 2 : 1) {
      const float* sum = &sums[slab][i / 4][i / 2 % 2][i % 2];
      const int index =
          weight_index(share, share.target + i / 4 * 8 + (lane() >> 2), slab, i / 2 % 2 * 8 + 2 * (lane() & 3) + i % 2);
      if (index < 0) continue;
      weights_pair_up() ? store_global(reinterpret_cast<Run<float, 2>*>(part + index), {{sum[0], sum[1]}})
                        : store_global(part + index, *sum);
    }
  }
}

SNUG_INLINE void run_block(const Arguments& a) {
  const Share share;
  Tile(share.slice).start_copies(a, share, 0);
  if (spec().sums_filters) return sum_filters(a, share);
  spec().warp_targets == 16 ? convolve<2>(a, share) : convolve<4>(a, share);
}

}  // namespace snug::mma::slim
