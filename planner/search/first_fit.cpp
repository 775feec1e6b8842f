#include "snug/planner/search/first_fit.h"

#include <algorithm>

namespace snug::search {
namespace {

struct Placed {
  int begin;
  int end;
  int64_t bottom;
  int64_t top;
};

}  // namespace

Packing first_fit(std::span<const Buffer> buffers, std::span<const int> order, int64_t& work) {
  Packing packing{std::vector<int64_t>(buffers.size()), 0};
  std::vector<Placed> placed;  // lowest first
  placed.reserve(order.size());
  for (int index : order) {
    const Buffer buffer = buffers[index];
    int64_t offset = 0;
    size_t passed = 0;
    for (; passed < placed.size() && placed[passed].bottom < offset + buffer.bytes; ++passed) {
      const Placed& other = placed[passed];
      // A product, since a branch on this is mispredicted half of the time.
      const int64_t meets = std::min(other.end, buffer.end) > std::max(other.begin, buffer.begin) ? 1 : 0;
      offset = std::max(offset, meets * other.top);
    }
    const auto above =
        std::partition_point(placed.begin(), placed.end(), [&](const Placed& other) { return other.bottom <= offset; });
    work += static_cast<int64_t>(passed + placed.size() / 8) + 40;
    placed.insert(above, {buffer.begin, buffer.end, offset, offset + buffer.bytes});
    packing.offsets[index] = offset;
    packing.height = std::max(packing.height, offset + buffer.bytes);
  }
  return packing;
}

}  // namespace snug::search
