#pragma once

#include <map>
#include <span>

#include "snug/planner/passes/step_graphs.h"

namespace snug {

/// The room that a buffer takes: aligned, and in the checking mode followed by a guard.
Bytes padded_bytes(Bytes bytes, bool guarded);

/// Where the states lie, grouped by role: at the start of the arena, or the optimizer's on the host. Each has one
/// place for all variants of the model, with room for its largest size.
class Slots {
 public:
  /// Throws InputError if the variants are not of one network.
  Slots(std::span<const StepGraphs> variants, bool guarded, bool optimizer_on_host);

  /// At their largest sizes.
  const std::vector<Slot>& all() const { return slots_; }
  /// All of them, at this variant's sizes.
  std::vector<Slot> of_variant(size_t variant) const;
  Bytes offset_of(const State& state) const { return offsets_.at({state.role, state.name}); }
  /// Where the programs' own buffers begin.
  Bytes end() const { return end_; }
  Bytes host_end() const { return host_end_; }
  /// Of the states there.
  Bytes host_bytes() const { return host_bytes_; }

 private:
  std::vector<std::map<std::pair<Role, std::string>, State>> states_;  // by variant
  std::vector<Slot> slots_;
  std::map<std::pair<Role, std::string>, Bytes> offsets_;
  Bytes end_;
  Bytes host_end_;
  Bytes host_bytes_ = 0;
};

}  // namespace snug
