#pragma once

#include "snug/ops/conv/slim/tiles.cuh"

// Arrays have room for the largest Spec. Every loop over one is unrolled, so only what the Spec uses becomes registers.
namespace snug::mma::slim {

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
      measured_pixels_ = static_cast<unsigned>(load_global(a.ending.samples)) * a.ending.sample_pixels;
  }

  /// A pixel's sums, and the bits of its mask.
  struct Pending {
    float sums[Count];
    unsigned open;
  };

  /// What it reads is on its way while the products run.
  SNUG_INLINE Pending start(int stage, int anchor) const {
    Pairs addend{};
    if (spec().ending.adds)
      addend = load_shared<Pairs>(stage + spec().patch_bytes() + anchor * spec().target_pitch() + 2 * in_block_);
    Pending pending{};
    if (spec().ending.gated)
      pending.open =
          load_shared<uint8_t>(stage + spec().mask_offset() + anchor * 4 * spec().columns + (in_block_ >> 3));
    SNUG_UNROLL
    for (int i = 0; i < Count; ++i) {
      const float added = unpack(addend.at[i / 2], i % 2);
      pending.sums[i] = !spec().ending.biased ? added : spec().ending.adds ? bias_[i] + added : bias_[i];
    }
    return pending;
  }

  SNUG_INLINE void store(Pending& pending, Spot spot) {
    const Ending ending = spec().ending;
    const bool stored = spot.real && real();
    unsigned open = stored ? pending.open : 0;
    SNUG_UNROLL
    for (int i = 0; i < Count; ++i) {
      float& sum = pending.sums[i];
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
    for (int i = 0; i < Count / 2; ++i) result.at[i] = pack(pending.sums[2 * i], pending.sums[2 * i + 1]);
    SNUG_UNROLL
    for (int i = 0; i < Count; ++i) totals_[i] += unpack(result.at[i / 2], i % 2);
    if (!stored) return;
    const unsigned first = spot.pixel * spec().target_channels + channel_;
    store_global(reinterpret_cast<Pairs*>(a_.targets + first), result);
    if (ending.rectifies) store_global(a_.ending.mask + first / 8, static_cast<uint8_t>(open));
    // Tuning has no real samples, and must see the whole time.
    if (ending.measures && (spot.pixel < measured_pixels_ || measured_pixels_ == 0)) moments_.add(result);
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

  SNUG_INLINE bool real() const {
    return spec().target_channels % spec().block_targets() == 0 || channel_ < spec().target_channels;
  }

  const Arguments& a_;
  int channel_;
  int in_block_;
  float bias_[Count];
  float totals_[Count] = {};
  unsigned measured_pixels_ = 0;
  Moments<Count> moments_;
};

/// A warp makes `Eights` times 8 target channels. It shuffles them among the products, so that each lane's lie side by
/// side.
template <int Eights>
SNUG_INLINE void load_slab(uint32_t (&weights)[Eights][2], const Arguments& a, const Share& share, int slab) {
  const int target = share.target + (lane() >> 3) * 2 * Eights;
  const int odd = lane() >> 2 & 1;
  SNUG_UNROLL
  for (int half = 0; half < 2; ++half) {
    const int within = 8 * half + 2 * (lane() & 3);
    if (Eights == 4 && spec().y.transposed && spec().groups == 1) {
      // One load brings all of a source's targets.
      const int index = weight_index(share, target, slab, within);
      const uint16_t* first = a.filters + most(index, 0);
      const Chunk even_source = load_chunk(first, true);
      const Chunk odd_source = load_chunk(first + spec().taps() * spec().target_channels, true);
      SNUG_UNROLL
      for (int i = 0; i < Eights; ++i)
        weights[i][half] = index < 0 ? 0 : pair_of(even_source.pairs[i], odd_source.pairs[i], odd);
    } else {
      SNUG_UNROLL
      for (int i = 0; i < Eights; ++i) weights[i][half] = load_weights(a, share, target + 2 * i + odd, slab, within);
    }
  }
}

template <int Eights>
SNUG_INLINE void convolve(const Arguments& a, const Share& share) {
  uint32_t weights[kMostSlabs][Eights][2];
  SNUG_UNROLL
  for (int slab = 0; slab < slabs(); ++slab) load_slab(weights[slab], a, share, slab);
  Finisher<2 * Eights> finisher(a, share);
  for_each_turn(a, share, [&](const Tile& tile, int stage, int turn) {
    const int address = stage + share.patch_address(turn);
    SNUG_UNROLL
    for (int phase = 0; phase < spec().y.phases() * spec().x.phases(); ++phase) {
      const int phase_y = phase / spec().x.phases();
      const int phase_x = phase % spec().x.phases();
      if (phase > 0) sync_warp();  // or the compiler would mix the phases, and run out of registers
      const int anchor = 16 * turn + (lane() >> 2);
      auto upper = finisher.start(stage, anchor);
      auto lower = finisher.start(stage, anchor + 8);
      SNUG_UNROLL
      for (int slab = 0; slab < slabs(); ++slab) {
        if (spec().y.phase_of(tap_y(slab)) != phase_y || spec().x.phase_of(tap_x(slab)) != phase_x) continue;
        uint32_t pixels[4];
        load_matrices(pixels, address + slab_offset(slab), false);
        SNUG_UNROLL
        for (int i = 0; i < Eights; ++i)
          multiply(&upper.sums[2 * i], &lower.sums[2 * i], pixels, weights[slab][i][0], weights[slab][i][1]);
      }
      finisher.store(upper, tile.target(anchor, phase_y, phase_x));
      finisher.store(lower, tile.target(anchor + 8, phase_y, phase_x));
    }
  });
  finisher.store_totals(share.part(a));
}

template <int Partners>
SNUG_INLINE void sum_filters(const Arguments& a, const Share& share) {
  const int own_slabs = (slabs() + Partners - 1) / Partners;
  float sums[kMostSlabs / Partners][2 * Partners][2][2] = {};  // by eight targets, and by the half of the slab
  const int lane_target = spec().patch_bytes() + ((lane() & 7) + 8 * (lane() >> 4)) * spec().target_pitch() +
                          2 * (share.target - share.block_target + (lane() & 8));
  for_each_turn(a, share, [&](const Tile& /*tile*/, int stage, int turn) {
    uint32_t targets[Partners][4];
    SNUG_UNROLL
    for (int i = 0; i < Partners; ++i)
      load_matrices(targets[i], stage + lane_target + 16 * turn * spec().target_pitch() + 32 * i, true);
    const int address = stage + share.patch_address(turn);
    SNUG_UNROLL
    for (int own = 0; own < own_slabs; ++own) {
      const int further = slab_offset(least(own_slabs + own, slabs() - 1)) - slab_offset(own);
      uint32_t pixels[4];
      load_matrices(pixels, address + share.partner * further + slab_offset(own), true);
      SNUG_UNROLL
      for (int i = 0; i < Partners; ++i) {
        multiply(sums[own][2 * i][0], sums[own][2 * i + 1][0], targets[i], pixels[0], pixels[1]);
        multiply(sums[own][2 * i][1], sums[own][2 * i + 1][1], targets[i], pixels[2], pixels[3]);
      }
    }
  });
  float* part = share.part(a);
  SNUG_UNROLL
  for (int own = 0; own < own_slabs; ++own) {
    const int slab = share.partner * own_slabs + own;
    SNUG_UNROLL
    for (int i = 0; i < 8 * Partners; i += weights_pair_up() ? 2 : 1) {
      const float* sum = &sums[own][i / 4][i / 2 % 2][i % 2];
      const int index =
          weight_index(share, share.target + i / 4 * 8 + (lane() >> 2), slab, i / 2 % 2 * 8 + 2 * (lane() & 3) + i % 2);
      if (index < 0 || slab >= slabs()) continue;
      weights_pair_up() ? store_global(reinterpret_cast<Run<float, 2>*>(part + index), {{sum[0], sum[1]}})
                        : store_global(part + index, *sum);
    }
  }
}

SNUG_INLINE void run_block(const Arguments& a) {
  const Share share;
  Tile(a, share.slice).start_copies(a, share, 0);
  if (spec().sums_filters) return spec().partners() == 1 ? sum_filters<1>(a, share) : sum_filters<2>(a, share);
  spec().warp_targets == 16 ? convolve<2>(a, share) : convolve<4>(a, share);
}

}  // namespace snug::mma::slim
