#include "snug/planner/search/packing.h"

#include <algorithm>
#include <numeric>

namespace snug::search {

Packing pack(std::span<const Buffer> buffers) {
  std::vector<int> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return buffers[a].bytes > buffers[b].bytes; });
  Packing packing{std::vector<int64_t>(buffers.size()), 0};
  std::vector<int> placed;
  for (int index : order) {
    const Buffer& buffer = buffers[index];
    int64_t offset = 0;
    for (int other : placed) {
      if (buffers[other].begin >= buffer.end || buffers[other].end <= buffer.begin) continue;
      if (packing.offsets[other] >= offset + buffer.bytes) break;
      offset = std::max(offset, packing.offsets[other] + buffers[other].bytes);
    }
    packing.offsets[index] = offset;
    packing.height = std::max(packing.height, offset + buffer.bytes);
    placed.insert(std::find_if(placed.begin(), placed.end(), [&](int o) { return packing.offsets[o] > offset; }),
                  index);
  }
  return packing;
}

}  // namespace snug::search
