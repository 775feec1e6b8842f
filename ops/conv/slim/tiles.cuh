#pragma once

#include "snug/ops/conv/slim/spec.h"
#include "snug/ops/mma/warp.cuh"

// How a block shares out its work, and brings its tiles to shared memory.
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
  int partner = (thread_index() >> 5) % spec().partners();
  int target = block_target + ((thread_index() >> 5) % spec().columns - partner) * spec().warp_targets;
  int source = spec().first_source(target);

  SNUG_INLINE float* part(const Arguments& a) const {
    return a.parts + int64_t{slice * spec().rows() + row} * spec().part_size();
  }
  SNUG_INLINE bool idle() const {
    return spec().target_channels % spec().block_targets() != 0 && target >= spec().target_channels;
  }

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

/// One that is not real still has a number, which is cheaper than choosing another.
struct Spot {
  unsigned pixel;
  bool real;
};

class Tile {
 public:
  SNUG_INLINE Tile(const Arguments& a, int number) : Tile(spec().runs_backward() ? a.tiles - 1 - number : number) {}

  /// An anchor's target, which is not real outside the tile or the picture.
  SNUG_INLINE Spot target(int anchor, int phase_y = 0, int phase_x = 0) const {
    const Cell cell(anchor, spec().y.tile, spec().x.tile);
    const int row = (top_ + cell.row) * spec().y.phases() + phase_y;
    const int column = (left_ + cell.column) * spec().x.phases() + phase_x;
    return {(sample_ * spec().y.targets + row) * spec().x.targets + column,
            (spec().anchors() % 16 == 0 || anchor < spec().anchors()) && spec().y.has_target(row) &&
                spec().x.has_target(column)};
  }

  SNUG_INLINE void start_copies(const Arguments& a, const Share& share, int stage) const {
    copy_pixels(stage, spec().y.patch() * spec().x.patch(), spec().block_sources, spec().source_pitch(), a.sources,
                spec().source_channels, share.block_source, [&](int place) { return source(place); });
    if (spec().sums_filters || spec().ending.adds) {
      copy_pixels(stage + spec().patch_bytes(), 16 * spec().turns(), spec().block_targets(), spec().target_pitch(),
                  spec().sums_filters ? a.targets : a.ending.addend, spec().target_channels, share.block_target,
                  [&](int anchor) { return addend(target(anchor)); });
    }
    if (!spec().ending.gated) return;
    for_own_cells(spec().anchors(), spec().columns, [&](int anchor, int column) {
      const Spot spot = target(anchor);
      const int word = share.block_target / 32 + column;
      if (spot.real && word < spec().target_channels / 32) {
        copy_word(stage + spec().mask_offset() + 4 * (anchor * spec().columns + column),
                  a.ending.mask + 4 * (spot.pixel * (spec().target_channels / 32) + word));
      }
    });
  }

 private:
  SNUG_INLINE explicit Tile(unsigned index)
      : sample_(index / spec().x.tiles() / spec().y.tiles()),
        top_(static_cast<int>(index / spec().x.tiles() % spec().y.tiles()) * spec().y.tile),
        left_(static_cast<int>(index % spec().x.tiles()) * spec().x.tile) {}

  SNUG_INLINE static Spot addend(Spot target) {
    const Axis y = spec().ending.addend_y;
    const Axis x = spec().ending.addend_x;
    if (y.stride * x.stride == 1) return target;
    const unsigned line = target.pixel / x.sources;
    const unsigned row = line % y.sources;
    const unsigned column = target.pixel - line * x.sources;
    return {(line / y.sources * y.targets + row / y.stride) * x.targets + column / x.stride,
            target.real && row % y.stride == 0 && column % x.stride == 0};
  }

  SNUG_INLINE Spot source(int place) const {
    const Cell cell(place, spec().y.patch(), spec().x.patch());
    const int row = top_ * spec().y.step() + spec().y.least_offset() + cell.row;
    const int column = left_ * spec().x.step() + spec().x.least_offset() + cell.column;
    return {(sample_ * spec().y.sources + row) * spec().x.sources + column,
            spec().y.has_source(row) && spec().x.has_source(column)};
  }

  // Shares out a grid among the block's threads, each of which keeps to one column.
  template <typename Work>
  SNUG_INLINE static void for_own_cells(int rows, int columns, const Work& work) {
    const int at_once = spec().threads() / columns;
    const Cell own(thread_index(), at_once + 1, columns);
    if (at_once * columns < spec().threads() && own.row >= at_once) return;
    SNUG_UNROLL_4
    for (int first = 0; first + at_once <= rows; first += at_once) work(first + own.row, own.column);
    if (own.row < rows % at_once) work(rows - rows % at_once + own.row, own.column);
  }

  // Brings `width` channels from `first` on of each of `count` pixels. Those that the tensor lacks become zeros.
  template <typename SpotAt>
  SNUG_INLINE static void copy_pixels(int address, int count, int width, int pitch, const uint16_t* tensor,
                                      int channels, int first, const SpotAt& spot_at) {
    const bool is_whole = spec().groups == 1 && channels % width == 0;
    for_own_cells(count, width / 8, [&](int place, int chunk) {
      const Spot spot = spot_at(place);
      const int channel = first + 8 * chunk;
      copy_chunk(address + place * pitch + 16 * chunk, tensor + channel + int64_t{spot.pixel} * channels,
                 spot.real && (is_whole || channel < channels));
    });
  }

  unsigned sample_;
  int top_;
  int left_;
};

/// Calls `work(tile, stage, turn)` for the warp's anchors, while the next tile travels.
template <typename Work>
SNUG_INLINE void for_each_turn(const Arguments& a, const Share& share, const Work& work) {
  const int rounds = (spec().turns() + spec().rows() - 1) / spec().rows();
  // Where a block has the multiprocessor to itself, half of its warps multiply while the others start their copies.
  const bool staggered = !spec().light() && rounds > 1;
  const int copying_round = thread_index() / (spec().threads() / 2);
  int stage = 0;
  for (int tile = share.slice; tile < a.tiles; tile += a.slices) {
    finish_copies();
    sync_block();
    const int other_stage = spec().stage_bytes() - stage;
    const auto start_next = [&] {
      if (tile + a.slices < a.tiles) Tile(a, tile + a.slices).start_copies(a, share, other_stage);
    };
    if (!staggered) start_next();
    SNUG_NO_UNROLL
    for (int round = 0; round < rounds; ++round) {
      if (staggered && round == copying_round) start_next();
      const int turn = round * spec().rows() + share.row;
      if ((spec().turns() % spec().rows() == 0 || turn < spec().turns()) && !share.idle())
        work(Tile(a, tile), stage, turn);
    }
    stage = other_stage;
  }
}

}  // namespace snug::mma::slim
