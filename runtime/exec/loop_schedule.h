#pragma once

#include <vector>

#include "snug/runtime/ir/loop.h"
#include "snug/runtime/ir/op.h"

// How a GPU's threads share out a Loop. It follows from the loop alone, so planning needs no card.
namespace snug {

/// A thread keeps one point of the `kept` axes, works out once what depends on nothing else, and sweeps the others. It
/// takes `lanes` neighbours along the last axis at a time.
struct LoopSchedule {
  static constexpr int kThreads = 256;
  static constexpr int kTile = 64;

  /// How a thread's lanes lie in a tensor.
  enum class Lanes : uint8_t { vector, same, apart };

  int lanes = 1;
  bool flat = false;  // the lanes run on across axes, because the last is odd
  AxisOrder kept;
  AxisOrder swept;
  bool keeps_last = false;
  int64_t kept_items = 1;
  int64_t swept_items = 1;
  int kept_threads = 1;
  int swept_threads = 1;
  int depth = 1;            // the items whose loads are in flight before the first is used
  int64_t slices = 1;       // the most blocks that share a sweep
  bool fills_once = false;  // a block is costly to start, so there are no more than fill the card
  Bytes workspace = 0;
  std::vector<bool> steady;  // by instruction: it stays the same through a sweep

  /// In place of all that: these loads run along the axis `across`, and are turned in square tiles of shared memory.
  std::vector<int> turned;
  int across = -1;

  Lanes lanes_of(const Loop& loop, const std::vector<Access>& parts) const;
  /// For a card that runs so many blocks at once.
  int64_t slices_for(int64_t resident) const;
  int64_t kept_blocks() const { return (kept_items + kept_threads - 1) / kept_threads; }
};

LoopSchedule schedule_of(const Loop& loop);
Efficiency loop_efficiency(const Loop& loop, const DeviceProfile& device);

/// A write as the access that would read it back.
Access access_of(const Loop& loop, const Write& write);

}  // namespace snug
