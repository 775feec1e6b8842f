#pragma once

#include "snug/planner/search/lifetimes.h"

namespace snug::search {

/// No step between `after` and `before` touches the buffer. A state is also idle from the order's start, where `after`
/// is -1, and up to its end, where `before` is the number of steps.
struct Idle {
  int buffer = 0;
  int written = -1;  // the last step to write it, or -1
  int after = -1;
  int before = 0;
};

/// What the choice of absences needs to know about one order, whichever states are streamed.
struct IdleTimes {
  IdleTimes(const Problem& problem, const Order& order);

  int steps() const { return static_cast<int>(live.size()); }
  /// The step that runs at this time, -1 before the first, and `steps()` after the last.
  int step_at(double time) const;

  int states;                   // the first buffers are theirs
  std::vector<Buffer> buffers;  // as `trace_lifetimes` numbers them
  std::vector<double> starts;   // of each step, and then the end, with no waiting
  std::vector<int64_t> live;    // by step, without the states
  std::vector<Idle> idle;       // by rising `after`
};

}  // namespace snug::search
