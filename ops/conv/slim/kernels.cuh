#pragma once

#include "snug/ops/conv/slim/spec.h"
#include "snug/ops/mma/warp.cuh"

// Arrays have room for the largest Spec. Every loop over one is unrolled, so only what the Spec uses becomes registers.
namespace snug::mma::slim {

SNUG_DEFINE_SPEC(Spec)

/// A place in a grid that is numbered row by row.
struct Cell {
  int row;
  int column;

  SNUG_INLINE Cell(unsigned place, unsigned rows, unsigned columns)
      : row(static_cast<int>(rows == 1 ? 0 : place / columns)), column(static_cast<int>(place - row * columns)) {}
};

/// A warp's share of the work.
struct Share {
  int slice = static_cast<int>(block_index() / spec().bands());
  int row = (thread_index() >> 5) / spec().columns;
  int block_target = static_cast<int>(block_index() % spec().bands()) * spec().block_targets();
  int block_source = spec().first_source(block_target);
  int target = block_target + (thread_index() >> 5) % spec().columns * spec().warp_targets;
  int source = spec().first_source(target);

  SNUG_INLINE float* part(const Arguments& a) const {
    return a.parts + int64_t{slice * spec().rows() + row} * spec().part_size();
  }
  SNUG_INLINE bool idle() const { return target >= spec().target_channels; }

  /// For `load_matrices`: the lane's place in the patch for 16 anchors and a slab, before a tap's offset.
  SNUG_INLINE int patch_address(int turn) const {
    const Cell anchor(least(16 * turn + (lane() & 15), spec().anchors() - 1), spec().y.tile, spec().x.tile);
    const int pixel = anchor.row * spec().y.step() * spec().x.patch() + anchor.column * spec().x.step();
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
  const int group = spec().group_of(target);
  const int source = share.source + 16 * (slab % spec().depth) + within - group * spec().group_sources();
  if (target >= spec().target_channels || source < 0 || source >= spec().group_sources()) return -1;
  const int tap = slab / spec().depth;
  if (!spec().y.transposed) return (target * spec().taps() + tap) * spec().group_sources() + source;
  return ((group * spec().group_sources() + source) * spec().taps() + tap) * spec().group_targets() + target -
         group * spec().group_targets();
}
/// Whether the weights of an even source and the next lie in one aligned pair.
SNUG_INLINE bool weights_pair_up() { return !spec().y.transposed && spec().group_sources() % 2 == 0; }

class Tile {
 public:
  SNUG_INLINE explicit Tile(unsigned index)
      : sample_(static_cast<int>(index / spec().x.tiles() / spec().y.tiles())),
        top_(static_cast<int>(index / spec().x.tiles() % spec().y.tiles()) * spec().y.tile),
        left_(static_cast<int>(index % spec().x.tiles()) * spec().x.tile) {}

  /// The pixel of an anchor's target, or -1 outside the tile or the picture.
  SNUG_INLINE int target_pixel(int anchor, int phase_y, int phase_x) const {
    const Cell cell(anchor, spec().y.tile, spec().x.tile);
    const int row = (top_ + cell.row) * spec().y.phases() + phase_y;
    const int column = (left_ + cell.column) * spec().x.phases() + phase_x;
    if (anchor >= spec().anchors() || row >= spec().y.targets || column >= spec().x.targets) return -1;
    return (sample_ * spec().y.targets + row) * spec().x.targets + column;
  }

  SNUG_INLINE void start_copies(const Arguments& a, const Share& share, int stage) const {
    copy_pixels(stage, spec().y.patch() * spec().x.patch(), spec().block_sources, spec().source_pitch(), a.sources,
                spec().source_channels, share.block_source, [&](int place) { return source_pixel(place); });
    if (spec().sums_filters || spec().ending.adds) {
      copy_pixels(stage + spec().patch_bytes(), 16 * spec().turns(), spec().block_targets(), spec().target_pitch(),
                  spec().sums_filters ? a.targets : a.ending.addend, spec().target_channels, share.block_target,
                  [&](int anchor) { return addend_pixel(target_pixel(anchor, 0, 0)); });
    }
    if (!spec().ending.gated) return;
    for (int word = thread_index(); word < spec().anchors() * spec().columns; word += spec().threads()) {
      const int pixel = target_pixel(word / spec().columns, 0, 0);
      const int target = share.block_target + word % spec().columns * 32;
      if (pixel >= 0 && target < spec().target_channels)
        copy_word(stage + spec().mask_offset() + 4 * word,
                  a.ending.mask + (pixel * spec().target_channels + target) / 8);
    }
  }

 private:
  SNUG_INLINE static int addend_pixel(int pixel) {
    const Axis y = spec().ending.addend_y;
    const Axis x = spec().ending.addend_x;
    if (y.stride * x.stride == 1) return pixel;
    const unsigned line = static_cast<unsigned>(pixel) / x.sources;
    const unsigned row = line % y.sources;
    const unsigned column = pixel - line * x.sources;
    const auto source =
        static_cast<int>((line / y.sources * y.targets + row / y.stride) * x.targets + column / x.stride);
    return pixel < 0 || row % y.stride != 0 || column % x.stride != 0 ? -1 : source;
  }

  SNUG_INLINE int source_pixel(int place) const {
    const Cell cell(place, spec().y.patch(), spec().x.patch());
    const int row = top_ * spec().y.step() + spec().y.least_offset() + cell.row;
    const int column = left_ * spec().x.step() + spec().x.least_offset() + cell.column;
    if (row < 0 || row >= spec().y.sources || column < 0 || column >= spec().x.sources) return -1;
    return (sample_ * spec().y.sources + row) * spec().x.sources + column;
  }

  // Brings `width` channels from `first` on of each of `count` pixels. Those that the tensor lacks become zeros.
  template <typename PixelAt>
  SNUG_INLINE static void copy_pixels(int address, int count, int width, int pitch, const uint16_t* tensor,
                                      int channels, int first, const PixelAt& pixel_at) {
    const int at_once = spec().threads() / (width / 8);
    const Cell own(thread_index(), at_once + 1, width / 8);
    if (own.row >= at_once) return;
    const int channel = first + 8 * own.column;
    SNUG_UNROLL_4
    for (int place = own.row; place < count; place += at_once) {
      const int pixel = pixel_at(place);
      const bool real = pixel >= 0 && channel < channels;
      copy_chunk(address + place * pitch + 16 * own.column,
                 tensor + (real ? static_cast<unsigned>(pixel * channels + channel) : 0), real);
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

/// Adds up the lanes that have the same channels.
template <typename Number>
SNUG_INLINE Number over_pixels(Number sum) {
  SNUG_UNROLL
  for (int apart = 4; apart < 32; apart *= 2) sum += from_lane_xor(sum, apart);
  return sum;
}

SNUG_INLINE uint32_t load_weights(const Arguments& a, const Share& share, int target, int slab, int within) {
  const int index = weight_index(share, target, slab, within);
  if (weights_pair_up()) return index < 0 ? 0 : load_global(reinterpret_cast<const uint32_t*>(a.filters + index));
  const int next = weight_index(share, target, slab, within + 1);
  return (index < 0 ? 0U : load_global(a.filters + index)) | (next < 0 ? 0U : load_global(a.filters + next)) << 16;
}

/// The sums of a lane's channels and of their squares. They are taken around its first pixel, so that a large mean
/// cannot swamp the variance in FP32, and leave it as doubles.
template <int Count>
class Moments {
 public:
  SNUG_INLINE void add(const Run<uint32_t, Count / 2>& pairs) {
    SNUG_UNROLL
    for (int i = 0; i < Count; ++i) {
      const float value = unpack(pairs.at[i / 2], i % 2);
      if (pixels_ == 0) pivots_[i] = value;
      const float offset = value - pivots_[i];
      sums_[i] += offset;
      squares_[i] = fmaf(offset, offset, squares_[i]);
    }
    ++pixels_;
  }

  /// Of all the warp's pixels.
  SNUG_INLINE Run<double, 2> totals(int i) const {
    const double pivot = pivots_[i];
    const double sum = sums_[i] + pivot * pixels_;
    return {{over_pixels(sum), over_pixels(squares_[i] + pivot * (sums_[i] + sum))}};
  }

 private:
  int pixels_ = 0;
  float pivots_[Count] = {};
  float sums_[Count] = {};
  float squares_[Count] = {};
};

/// Stores the `Count` neighbouring channels that a lane makes of each of its pixels. An Ending needs eight.
template <int Count>
class Finisher {
 public:
  SNUG_INLINE Finisher(const Arguments& a, const Share& share)
      : a_(a), channel_(share.target + (lane() & 3) * Count), in_block_(channel_ - share.block_target) {
    SNUG_UNROLL
    for (int i = 0; i < Count; ++i)
      bias_[i] = spec().ending.biased && real() ? load_global(a.ending.bias + channel_ + i) : 0;
    if (spec().ending.measures)
      measured_pixels_ = static_cast<int>(load_global(a.ending.samples)) * a.ending.sample_pixels;
  }

  SNUG_INLINE float bias(int i) const { return bias_[i]; }

  SNUG_INLINE void store(float (&sums)[Count], int pixel, int stage, int anchor) {
    if (pixel < 0 || !real()) return;
    const Ending ending = spec().ending;
    const int first = pixel * spec().target_channels + channel_;
    Pairs addend{};
    if (ending.adds)
      addend = load_shared<Pairs>(stage + spec().patch_bytes() + anchor * spec().target_pitch() + 2 * in_block_);
    unsigned open =
        ending.gated
            ? load_shared<uint8_t>(stage + spec().mask_offset() + (anchor * spec().block_targets() + in_block_) / 8)
            : 0;
    SNUG_UNROLL
    for (int i = 0; i < Count; ++i) {
      float& sum = sums[i];
      if (ending.adds) sum += unpack(addend.at[i / 2], i % 2);
      if (ending.gated) sum = (open >> i & 1) != 0 ? sum : 0;
      if (!ending.rectifies) continue;
      const bool low = sum <= 0;
      const bool high = ending.capped && sum >= a_.ending.ceiling;
      open |= (low || high ? 0U : 1U) << i;
      sum = high ? a_.ending.ceiling : sum;
      sum = low ? 0 : sum;
    }
    Pairs result;
    SNUG_UNROLL
    for (int i = 0; i < Count / 2; ++i) result.at[i] = pack(sums[2 * i], sums[2 * i + 1]);
    store_global(reinterpret_cast<Pairs*>(a_.targets + first), result);
    if (ending.rectifies) store_global(a_.ending.mask + first / 8, static_cast<uint8_t>(open));
    SNUG_UNROLL
    for (int i = 0; i < Count; ++i) totals_[i] += unpack(result.at[i / 2], i % 2);
    // Tuning has no real samples, and must see the whole time.
    if (ending.measures && (pixel < measured_pixels_ || measured_pixels_ == 0)) moments_.add(result);
  }

  SNUG_INLINE void store_totals(float* part) const {
    const auto store_own = [&](auto* totals, int i, auto total) {
      if (lane() < 4 && real()) store_global(totals + channel_ + i, total);
    };
    SNUG_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (spec().ending.gated) store_own(part, i, over_pixels(totals_[i]));
      if (spec().ending.measures) store_own(reinterpret_cast<Run<double, 2>*>(part), i, moments_.totals(i));
    }
  }

 private:
  using Pairs = Run<uint32_t, Count / 2>;

  SNUG_INLINE bool real() const { return channel_ < spec().target_channels; }

  const Arguments& a_;
  int channel_;
  int in_block_;
  float bias_[Count];
  float totals_[Count] = {};
  int measured_pixels_ = 0;
  Moments<Count> moments_;
};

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
  Finisher<2 * Eights> finisher(a, share);
  for_each_turn(a, share, [&](const Tile& tile, int stage, int turn) {
    const int address = stage + share.patch_address(turn);
    SNUG_UNROLL
    for (int phase = 0; phase < spec().y.phases() * spec().x.phases(); ++phase) {
      const int phase_y = phase / spec().x.phases();
      const int phase_x = phase % spec().x.phases();
      float sums[2][2 * Eights];
      SNUG_UNROLL
      for (int i = 0; i < 2 * Eights; ++i) sums[0][i] = sums[1][i] = finisher.bias(i);
      SNUG_UNROLL
      for (int slab = 0; slab < slabs(); ++slab) {
        if (spec().y.phase_of(tap_y(slab)) != phase_y || spec().x.phase_of(tap_x(slab)) != phase_x) continue;
        uint32_t pixels[4];
        load_matrices(pixels, address + slab_offset(slab), false);
        SNUG_UNROLL
        for (int i = 0; i < Eights; ++i)
          multiply(&sums[0][2 * i], &sums[1][2 * i], pixels, weights[slab][i][0], weights[slab][i][1]);
      }
      SNUG_UNROLL
      for (int half = 0; half < 2; ++half) {
        const int anchor = 16 * turn + 8 * half + (lane() >> 2);
        finisher.store(sums[half], tile.target_pixel(anchor, phase_y, phase_x), stage, anchor);
      }
    }
  });
  finisher.store_totals(share.part(a));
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
  float* part = share.part(a);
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
