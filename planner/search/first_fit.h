#pragma once

#include "snug/planner/search/packing.h"

namespace snug::search {

/// Puts each buffer, in the order given, into the lowest gap that holds it. Adds the effort to `work`.
Packing first_fit(std::span<const Buffer> buffers, std::span<const int> order, int64_t& work);

}  // namespace snug::search
