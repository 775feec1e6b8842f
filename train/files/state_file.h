#pragma once

#include "snug/planner/plan_impl.h"
#include "snug/train/files/weights.h"

// A training state is a weights file with more tensors and metadata. docs/fine-tuning.md gives the format.
namespace snug {

/// Starts the names of the best epoch's weights, if the run has gone on from there.
inline constexpr const char* kBestPrefix = "snug/best epoch/";

/// What a state holds beside its tensors.
struct Position {
  int64_t steps = 0;
  uint64_t seed = 0;
  std::string notes;
  /// For parameters that were not trained from the start: the updates that went by before.
  std::map<std::string, int64_t> first_updates;
};

/// What `run_training` adds.
struct RunRecord {
  std::string history;
  const StoredSlots* best = nullptr;
};

/// All that a state says of itself.
struct StateHeader {
  int64_t version = 0;
  Position position;
  int64_t batch = 0;
  std::string precision;
  std::string history;  // empty if `run_training` did not write it
  bool has_adamw = false;
};

void write_state(const std::filesystem::path& path, const PlanImpl& plan, const Position& position,
                 const WeightsInfo& info, const SlotIo& io, const RunRecord& run = {});
/// The size of its tensors and their table.
Bytes state_bytes(const StepPlan& plan);

/// Throws InputError for a file that is no state, or is damaged.
StateHeader read_state_header(const SafetensorsFile& file);
/// Throws InputError, before it changes anything, for a state of another model, optimizer, batch size or data split.
Position read_state(const std::filesystem::path& path, const PlanImpl& plan, const WeightsInfo& info, const SlotIo& io);

/// The same for a state of other frozen layers, another batch size or other input sizes.
Position carry_state_over(const std::filesystem::path& path, const PlanImpl& plan, const SlotIo& io);

/// As `weight_slots`, with each weight's moving average in its place if there is one yet.
NamedSlots averaged_weight_slots(const StepPlan& plan, const SlotIo& io, const std::string& prefix = "");

/// Throws the InputError for a state that differs from this run in such a way.
[[noreturn]] void refuse_to_resume(const std::filesystem::path& state, const std::string& difference);

}  // namespace snug
