#pragma once

#include <map>

#include "snug/planner/rewrites/step_graphs.h"

namespace snug {

/// The room that a buffer takes: aligned, and in the checking mode followed by a guard.
Bytes padded_bytes(Bytes bytes, bool guarded);

/// Where the states lie, grouped by role: at the start of the arena, or the optimizer's on the host.
class Slots {
 public:
  Slots(const StepGraphs& step, bool guarded, bool optimizer_on_host);

  const std::vector<Slot>& all() const { return slots_; }
  Bytes offset_of(const State& state) const { return offsets_.at({state.role, state.name}); }
  /// Where the programs' own buffers begin.
  Bytes end() const { return end_; }
  Bytes host_end() const { return host_end_; }
  /// Of the states there.
  Bytes host_bytes() const { return host_bytes_; }

 private:
  std::vector<Slot> slots_;
  std::map<std::pair<Role, std::string>, Bytes> offsets_;
  Bytes end_;
  Bytes host_end_;
  Bytes host_bytes_ = 0;
};

}  // namespace snug
