#include "snug/planner/search/idle_times.h"

#include <algorithm>

namespace snug::search {
namespace {

constexpr int64_t kSmallestShareOfLargest = 256;  // smaller tensors are not worth two copies

}  // namespace

IdleTimes::IdleTimes(const Problem& problem, const Order& order) : states(problem.states), starts{0} {
  std::vector<Idle> open(states);
  const auto touch = [&](int buffer, int step, bool writes) {
    if (buffer >= std::ssize(open)) open.resize(buffer + 1);
    Idle& since = open[buffer];
    if (since.after < 0 ? buffer < states : step - since.after > 1)
      idle.push_back({buffer, since.written, since.after, step});
    since.after = step;
    if (writes) since.written = step;
  };
  starts.reserve(order.size() + 1);
  buffers = assign_buffers(problem, order, [&](int step, const StepBuffers& touched) {
    const Task& task = problem.tasks[order[step]];
    starts.push_back(starts.back() + task.cost);
    for (const int buffer : touched.reads) touch(buffer, step, false);
    for (const int buffer : touched.writes) touch(buffer, step, true);
    for (const StateUse& use : task.states) touch(use.state, step, use.writes);
  });
  live = live_bytes(buffers, order.size());
  const int64_t largest = buffers.empty() ? 0 : std::ranges::max(buffers, {}, &Buffer::bytes).bytes;
  const int64_t small = std::max(largest / kSmallestShareOfLargest, 2 * problem.bytes_per_run);
  std::erase_if(idle, [&](const Idle& one) { return one.buffer >= states && buffers[one.buffer].bytes <= small; });
  for (int state = 0; state < states; ++state) idle.push_back({state, open[state].written, open[state].after, steps()});
  std::ranges::stable_sort(idle, {}, &Idle::after);
}

int IdleTimes::step_at(double time) const {
  return static_cast<int>(std::ranges::upper_bound(starts, time) - starts.begin()) - 1;
}

}  // namespace snug::search
