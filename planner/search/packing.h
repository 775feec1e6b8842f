#pragma once

#include <span>

#include "snug/planner/search/problem.h"

namespace snug::search {

struct Packing {
  std::vector<int64_t> offsets;  // each a sum of other buffers' sizes, so they keep the sizes' alignment
  int64_t height = 0;
};

/// Places buffers so that none overlap while live, as low as a planner's share of time allows.
Packing pack(std::span<const Buffer> buffers);

/// Searches for a few seconds: first for a packing within `capacity`, then for a lower one. Returns the lowest that it
/// found, which may be above the capacity.
Packing pack(std::span<const Buffer> buffers, int64_t capacity);

}  // namespace snug::search
