#include "snug/planner/search/idle_times.h"

#include <algorithm>
#include <numeric>

namespace snug::search {
namespace {

constexpr int64_t kSmallestShareOfLargest = 256;  // smaller tensors are not worth two copies

}  // namespace

IdleTimes::IdleTimes(const Problem& problem, const Order& order)
    : states(problem.states), starts{0}, live(order.size() + 1) {
  Lifetimes lifetimes = trace_lifetimes(problem, order);
  buffers = std::move(lifetimes.buffers);
  int64_t largest = 0;
  for (const Buffer& buffer : buffers) {
    live[buffer.begin] += buffer.bytes;
    live[buffer.end] -= buffer.bytes;
    largest = std::max(largest, buffer.bytes);
  }
  live.pop_back();
  std::partial_sum(live.begin(), live.end(), live.begin());

  std::vector<Idle> open(buffers.size());
  const auto touch = [&](int buffer, int step, bool writes) {
    Idle& since = open[buffer];
    const bool counts = buffer < states ? since.after < 0 || step - since.after > 1
                                        : since.after >= 0 && step - since.after > 1 &&
                                              buffers[buffer].bytes > largest / kSmallestShareOfLargest;
    if (counts) idle.push_back({buffer, since.written, since.after, step});
    since.after = step;
    if (writes) since.written = step;
  };
  for (int step = 0; step < steps(); ++step) {
    const Task& task = problem.tasks[order[step]];
    starts.push_back(starts.back() + task.cost);
    for (const int buffer : lifetimes.steps[step].reads) touch(buffer, step, false);
    for (const int buffer : lifetimes.steps[step].writes) touch(buffer, step, true);
    for (const StateUse& use : task.states) touch(use.state, step, use.writes);
  }
  for (int state = 0; state < states; ++state) idle.push_back({state, open[state].written, open[state].after, steps()});
  std::ranges::stable_sort(idle, {}, &Idle::after);
}

int IdleTimes::step_at(double time) const {
  return static_cast<int>(std::ranges::upper_bound(starts, time) - starts.begin()) - 1;
}

}  // namespace snug::search
