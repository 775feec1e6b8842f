#include "snug/runtime/hazards.h"

#include <algorithm>

namespace snug {
namespace {

using Ranges = std::vector<std::span<const std::byte>>;

Ranges ranges_of(const std::vector<Tensor>& tensors) {
  Ranges ranges;
  for (const Tensor& tensor : tensors) ranges.emplace_back(tensor.data, tensor.bytes());
  return ranges;
}

bool overlap(const Ranges& some, const Ranges& others) {
  return std::find_first_of(some.begin(), some.end(), others.begin(), others.end(), [](const auto& a, const auto& b) {
           return a.data() < b.data() + b.size() && b.data() < a.data() + a.size();
         }) != some.end();
}

}  // namespace

std::vector<std::vector<int>> find_hazards(std::span<const Call> calls, int window) {
  std::vector<Ranges> reads;
  std::vector<Ranges> writes;
  std::vector<uint64_t> ancestors;  // bit d - 1: the call d places earlier is sure to have finished
  std::vector<std::vector<int>> waits(calls.size());
  for (int i = 0; i < std::ssize(calls); ++i) {
    reads.push_back(ranges_of(calls[i].inputs));
    writes.push_back(ranges_of(calls[i].outputs));
    if (!calls[i].workspace.empty()) writes[i].emplace_back(calls[i].workspace);
    // Waiting for all that are one to two windows back covers every earlier call, since those did the same.
    uint64_t finished = 0;
    for (int distance = 1; distance < 2 * window && distance <= i; ++distance) {
      const int j = i - distance;
      if (finished >> (distance - 1) & 1) continue;
      if (distance >= window || overlap(writes[j], reads[i]) || overlap(writes[j], writes[i]) ||
          overlap(reads[j], writes[i])) {
        waits[i].push_back(j);
        finished |= (ancestors[j] << 1 | 1) << (distance - 1);
      }
    }
    ancestors.push_back(finished);
  }
  return waits;
}

}  // namespace snug
