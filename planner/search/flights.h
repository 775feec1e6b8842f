#pragma once

#include "snug/planner/search/absences.h"

namespace snug::search {

/// An idle stretch that a buffer spends on the host.
struct Leave : Idle {
  int64_t bytes = 0;
  bool saves = false;  // the host does not have its contents yet
  int64_t host_offset = -1;
};

/// What is live at each step if copies take no time, with `state_bytes` of streamed states.
std::vector<int64_t> live_without(const IdleTimes& times, std::span<const Leave> leaves, int64_t state_bytes);

/// Gives each copy the steps that it needs to hide behind, as far as there is room under `cap`, and prices the rest.
Absences time_flights(const IdleTimes& times, std::span<const Leave> leaves, int64_t state_bytes, const Link& link,
                      int64_t cap, Pace pace);

}  // namespace snug::search
