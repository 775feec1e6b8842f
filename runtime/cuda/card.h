#pragma once

#include "snug/runtime/cuda/context_pool.h"
#include "snug/runtime/cuda/memory_meter.h"
#include "snug/runtime/device.h"
#include "snug/runtime/exec/backend.h"
#include "snug/runtime/exec/tuning_cache.h"
#include "snug/runtime/ranks/peers.h"

namespace snug::cuda {

/// What a GPU's Device and its backends share.
struct Card {
  int index = 0;
  DeviceOptions options;
  MemoryMeter meter;
  MemoryMeter::Reading when_opened;
  TuningCache cache;
  std::unique_ptr<ContextPool> contexts;  // after the cache, which they use
};

/// `sharers` are the ranks on this card.
std::unique_ptr<Backend> start_backend(std::shared_ptr<Card> card, Peers& peers, int sharers);

}  // namespace snug::cuda
