#pragma once

#include "snug/runtime/executor.h"
#include "snug/train/batch.h"

namespace snug {

/// Moves slots between the arena and the host through a small buffer, so that doing so stays inside any budget.
class SlotIo {
 public:
  /// Gets the `count` elements from `first` on, in PyTorch's order and the host's type, to fill or to use.
  using Chunk = std::function<void(int64_t first, int64_t count, void* values)>;

  SlotIo(Backend& backend, const Executor& executor) : backend_(backend), executor_(executor) {}

  void write(const Slot& slot, const Chunk& fill) const;
  void read(const Slot& slot, const Chunk& use) const;

  void initialise(const Slot& slot, uint64_t seed) const;
  Array read_array(const Slot& slot) const;

 private:
  Backend& backend_;
  const Executor& executor_;
};

}  // namespace snug
