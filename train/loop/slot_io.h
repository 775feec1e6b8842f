#pragma once

#include "snug/runtime/exec/executor.h"
#include "snug/train/data/batch.h"

namespace snug {

/// Moves slots between the arena and the host through a small buffer, so that doing so stays inside any budget.
class SlotIo {
 public:
  /// Gets the `count` elements from `first` on, in PyTorch's order and the host's type, to fill or to use.
  using Chunk = std::function<void(int64_t first, int64_t count, void* values)>;

  SlotIo(Backend& backend, const Executor& executor, const StepPlan& plan, Peers& peers);

  /// Every rank gives the whole tensor, and keeps what it holds of it.
  void write(const Slot& slot, const Chunk& fill) const;
  /// Every rank gets the whole tensor, so all must ask for one that `is_scattered`.
  void read(const Slot& slot, const Chunk& use) const;

  /// Swaps the values of two FP32 slots of one shape.
  void exchange(const Slot& one, const Slot& other) const;

  void initialise(const Slot& slot, uint64_t seed) const;
  Array read_array(const Slot& slot) const;

  /// Whether each rank has only its own shard's values.
  static bool is_scattered(const Slot& slot) {
    return slot.shards.held == 1 || (slot.shards.held > 1 && slot.role == Role::gradient);
  }
  /// Does `work`, which writes slots. Throws InputError on every rank unless all wrote the same `what`.
  void write_alike(const std::string& what, const std::function<void()>& work) const;

  Peers& peers;

 private:
  /// For so many entries of the leading axis, from the element `first` on. `stored` is room to work in.
  void write_chunk(const Slot& slot, int64_t first, int64_t entries, const void* host,
                   std::span<std::byte> stored) const;
  void read_chunk(const Slot& slot, int64_t first, int64_t entries, void* host, std::span<std::byte> stored) const;
  /// Of the stored bytes from `at` on: those in this rank's shard, and where it holds them.
  std::pair<std::span<std::byte>, std::byte*> own_part(const Slot& slot, Bytes at, std::span<std::byte> stored) const;

  Backend& backend_;
  const Executor& executor_;
  std::map<std::string, std::vector<const Slot*>> copies_;  // by parameter
  mutable uint32_t checksum_ = 0;
};

}  // namespace snug
