#pragma once

#include <algorithm>
#include <set>

#include "snug/runtime/bytes.h"

namespace snug::images {

/// What decoding one file takes.
struct DecodingMemory {
  Bytes kept = 0;      // may stay in the thread's heap afterwards
  Bytes returned = 0;  // goes back to the system

  /// Counts a block that a library takes from malloc, which maps only the largest ones apart.
  void add_block(Bytes bytes) { (bytes > 32_MiB ? returned : kept) += bytes; }
  Bytes total() const { return kept + returned; }
};

/// The most that decoding takes when each thread has a different file of a set in hand.
class DecodingBound {
 public:
  void add(DecodingMemory memory) {
    constexpr size_t kMostThreads = 1024;
    most_kept_ = std::max(most_kept_, memory.kept);
    largest_.insert(memory.returned);
    if (largest_.size() > kMostThreads) largest_.erase(largest_.begin());
  }

  Bytes bytes(int threads) const {
    Bytes total = threads * most_kept_;
    for (auto next = largest_.rbegin(); next != largest_.rend() && threads > 0; ++next, --threads) total += *next;
    return total;
  }

 private:
  Bytes most_kept_ = 0;
  std::multiset<Bytes> largest_;
};

}  // namespace snug::images
