#pragma once

#include <cstdint>
#include <vector>

namespace snug::search {

/// Lets `write` take the buffer of `read` when that copy dies at the task. Both index the task's own lists, and the two
/// tensors are of one size. Earlier entries win; a buffer is given to one output only.
struct Overwrite {
  int write = 0;
  int read = 0;
};

/// A state, such as a weight, outlives the order. It takes no memory in it unless it is streamed.
struct StateUse {
  int state = 0;
  bool writes = false;
};

struct Task {
  double cost = 0;
  int64_t scratch_bytes = 0;  // live only while the task runs
  std::vector<int> reads;     // tensor numbers; one may appear twice
  std::vector<int> writes;    // every run makes a new copy of all of them, read or not
  std::vector<Overwrite> overwrites;
  bool repeatable = true;  // false for side effects, which run exactly once
  std::vector<StateUse> states;
};

/// Tasks in a valid order. Each tensor has one writer, and data flow is the only constraint on order.
struct Problem {
  std::vector<Task> tasks;
  std::vector<int64_t> tensor_bytes;
  int states = 0;
  int64_t bytes_per_run = 0;  // what each run of a task, and each copy, takes beside the buffers
};

/// By state: the bytes of one that lives on the host and is fetched for its tasks, and 0 for any other.
using Streamed = std::vector<int64_t>;

/// Task numbers, with repeats. Every task appears, and a read takes the latest copy.
using Order = std::vector<int>;

/// Memory that is in use during the steps [begin, end).
struct Buffer {
  int begin = 0;
  int end = 0;
  int64_t bytes = 0;
};

}  // namespace snug::search
