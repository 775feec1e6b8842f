#pragma once

#include <vector>

#include "snug/runtime/ir/state.h"

// Where a shape's axes lie in memory.
namespace snug {

/// Memory seen as [outer][extent][inner], where an op works along the middle.
struct Axis {
  int64_t outer = 1;
  int64_t extent = 1;
  int64_t inner = 1;
  int64_t per_sample = 0;  // the extent's share for each sample; 0 if it does not span samples
  bool mean = false;

  /// Without the padding.
  constexpr int64_t real_extent(const PieceInfo& piece) const {
    return per_sample ? piece.samples * per_sample : extent;
  }
  constexpr float scale(const PieceInfo& piece) const {
    return mean ? 1 / static_cast<float>(per_sample ? piece.batch_samples * per_sample : extent) : 1;
  }
};

/// The axes of a shape of this rank, from the slowest in memory to the fastest.
std::vector<int> storage_order(int rank);

/// The Axis of a run of axes that are adjacent in memory, given the slowest first.
Axis axis_of(const Shape& shape, const std::vector<int>& run, bool leading_axis_is_samples = false);

}  // namespace snug
