#pragma once

#include <functional>
#include <optional>
#include <span>

#include "snug/planner/search/problem.h"

namespace snug::search {

/// The buffers that one step of an order touches, parallel to its task's lists.
struct StepBuffers {
  std::vector<int> reads;
  std::vector<int> writes;
  std::vector<int> states;
  int scratch = -1;  // -1 when the task needs none
};

/// The steps [first, last], beside which a copy between the device and the host runs. With `last` before `first` there
/// are none, and the steps wait for all of it.
struct Flight {
  int first = 0;
  int last = 0;
};

/// A stretch in which a buffer's contents are on the host alone.
struct Absence {
  int buffer = 0;
  int written = -1;            // the last step to write it before, or -1
  int after = -1;              // the last step to touch it before, or -1
  std::optional<Flight> out;   // none if the host already has these contents
  std::optional<Flight> back;  // none after a state's last use
  int64_t host_offset = -1;    // a state has a place of its own
};

/// The buffers that an absence leaves and returns to.
struct Move {
  int from = 0;
  int to = 0;
};

struct Lifetimes {
  std::vector<Buffer> buffers;  // first one for each state; a chain of in-place tasks shares one
  std::vector<StepBuffers> steps;
  std::vector<Move> moves;  // by absence
  int64_t peak_bytes = 0;
  int peak_step = 0;
};

/// By step.
std::vector<int64_t> live_bytes(std::span<const Buffer> buffers, size_t steps);

/// Gives every copy of every tensor a buffer, in place wherever the task allows it, and shows `visit` each step's.
std::vector<Buffer> assign_buffers(const Problem& problem, const Order& order,
                                   const std::function<void(int step, const StepBuffers&)>& visit);
int64_t peak_of(const Problem& problem, const Order& order);

/// The same buffers, and for a streamed state one for the whole order. Then it cuts the absences, whose `after` must
/// not fall, out of them.
Lifetimes trace_lifetimes(const Problem& problem, const Order& order, const Streamed& streamed = {},
                          std::span<const Absence> absences = {});

}  // namespace snug::search
