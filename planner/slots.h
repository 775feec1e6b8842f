#pragma once

#include <map>

#include "snug/planner/rewrites/step_graphs.h"

namespace snug {

/// The room that a buffer takes: aligned, and in the checking mode followed by a guard.
Bytes padded_bytes(Bytes bytes, bool guarded);

/// The start of the arena, where the states lie, grouped by role.
class Slots {
 public:
  Slots(const StepGraphs& step, bool guarded);

  const std::vector<Slot>& all() const { return slots_; }
  Bytes offset_of(const State& state) const { return offsets_.at({state.role, state.name}); }
  /// Where the programs' own buffers begin.
  Bytes end() const { return end_; }

 private:
  std::vector<Slot> slots_;
  std::map<std::pair<Role, std::string>, Bytes> offsets_;
  Bytes end_ = 0;
};

}  // namespace snug
