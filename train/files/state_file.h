#pragma once

#include "snug/planner/plan_impl.h"
#include "snug/train/files/weights.h"

// A training state is a weights file with more tensors and metadata. docs/fine-tuning.md gives the format.
namespace snug {

/// What a state holds beside its tensors.
struct Position {
  int64_t steps = 0;
  uint64_t seed = 0;
  std::string notes;
};

void write_state(const std::filesystem::path& path, const PlanImpl& plan, const Position& position,
                 const WeightsInfo& info, const SlotIo& io);

/// Throws InputError, before it changes anything, for a state of another model, optimizer or batch size.
Position read_state(const std::filesystem::path& path, const PlanImpl& plan, const WeightsInfo& info, const SlotIo& io);

}  // namespace snug
