#include "snug/planner/search/lifetimes.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <string>
#include <tuple>

#include "snug/planner/search/task_graph.h"

namespace snug::search {
namespace {

/// For each read of each step, from the last to the first: whether its copy is not read again at a later step.
std::vector<bool> find_last_reads(const Problem& problem, const Order& order) {
  std::vector<bool> last_reads;
  std::vector<bool> read_later(problem.tensor_bytes.size());
  for (size_t step = order.size(); step-- > 0;) {
    if (order[step] < 0 || order[step] >= std::ssize(problem.tasks)) {
      throw std::invalid_argument("the order names task " + std::to_string(order[step]) + ", which does not exist");
    }
    const Task& task = problem.tasks[order[step]];
    for (int tensor : task.writes) read_later[tensor] = false;
    for (int tensor : task.reads) last_reads.push_back(!read_later[tensor]);
    for (int tensor : task.reads) read_later[tensor] = true;
  }
  if (std::find(read_later.begin(), read_later.end(), true) != read_later.end()) {
    throw std::invalid_argument("the order reads a tensor before it is written");
  }
  return last_reads;
}

/// Ends a buffer at each absence, and gives the later steps a new one.
void cut_out(std::span<const Absence> absences, Lifetimes& lifetimes) {
  std::vector<int> current(lifetimes.buffers.size());
  std::iota(current.begin(), current.end(), 0);
  auto absence = absences.begin();
  for (int step = 0; step <= std::ssize(lifetimes.steps); ++step) {
    for (; absence != absences.end() && absence->after < step; ++absence) {
      Move move{current[absence->buffer], -1};
      const Buffer whole = lifetimes.buffers[move.from];
      lifetimes.buffers[move.from].end = 1 + (absence->out ? absence->out->last : absence->after);
      if (absence->back) {
        move.to = current[absence->buffer] = static_cast<int>(lifetimes.buffers.size());
        lifetimes.buffers.push_back({absence->back->first, whole.end, whole.bytes});
      }
      lifetimes.moves.push_back(move);
    }
    if (step == std::ssize(lifetimes.steps)) break;
    StepBuffers& touched = lifetimes.steps[step];
    for (std::vector<int>* list : {&touched.reads, &touched.writes, &touched.states}) {
      for (int& buffer : *list) buffer = current[buffer];
    }
  }
}

/// Its bytes, and its first step.
std::pair<int64_t, int> find_peak(std::span<const Buffer> buffers, size_t steps) {
  const std::vector<int64_t> live = live_bytes(buffers, steps);
  const auto peak = std::ranges::max_element(live);
  return {peak == live.end() ? 0 : *peak, static_cast<int>(peak - live.begin())};
}

}  // namespace

std::vector<int64_t> live_bytes(std::span<const Buffer> buffers, size_t steps) {
  std::vector<int64_t> live(steps + 1);
  for (const Buffer& buffer : buffers) {
    live[buffer.begin] += buffer.bytes;
    live[buffer.end] -= buffer.bytes;
  }
  live.pop_back();
  std::partial_sum(live.begin(), live.end(), live.begin());
  return live;
}

std::vector<Buffer> assign_buffers(const Problem& problem, const Order& order,
                                   const std::function<void(int, const StepBuffers&)>& visit) {
  std::vector<bool> last_reads = find_last_reads(problem, order);
  std::vector<Buffer> buffers(problem.states);
  std::vector<int> buffer_of(problem.tensor_bytes.size(), -1);
  std::vector<int> dies_at(buffer_of.size(), -1);
  std::vector<Overwrite> overwrites;  // by tensor number
  StepBuffers touched;
  for (int step = 0; step < std::ssize(order); ++step) {
    const Task& task = problem.tasks[order[step]];
    const auto new_buffer = [&](int64_t bytes) {
      buffers.push_back({step, step + 1, bytes});
      return static_cast<int>(buffers.size()) - 1;
    };
    for (std::vector<int>* list : {&touched.reads, &touched.writes, &touched.states}) list->clear();
    size_t read = last_reads.size() - task.reads.size();
    for (int tensor : task.reads) {
      touched.reads.push_back(buffer_of[tensor]);
      buffers[buffer_of[tensor]].end = step + 1;
      if (last_reads[read++]) dies_at[tensor] = step;
    }
    last_reads.resize(last_reads.size() - task.reads.size());
    for (int tensor : task.writes) buffer_of[tensor] = -1;
    overwrites.clear();
    for (const Overwrite& pair : task.overwrites)
      overwrites.push_back({task.writes[pair.write], task.reads[pair.read]});
    choose_overwrites(
        overwrites, [&](int tensor) { return dies_at[tensor] == step; },
        [&](const Overwrite& pair) { buffer_of[pair.write] = buffer_of[pair.read]; });
    for (int tensor : task.writes) {
      if (buffer_of[tensor] < 0) buffer_of[tensor] = new_buffer(problem.tensor_bytes[tensor]);
      touched.writes.push_back(buffer_of[tensor]);
    }
    for (const StateUse& use : task.states) touched.states.push_back(use.state);
    touched.scratch = task.scratch_bytes > 0 ? new_buffer(task.scratch_bytes) : -1;
    visit(step, touched);
  }
  return buffers;
}

int64_t peak_of(const Problem& problem, const Order& order) {
  return find_peak(assign_buffers(problem, order, [](int, const StepBuffers&) {}), order.size()).first;
}

Lifetimes trace_lifetimes(const Problem& problem, const Order& order, const Streamed& streamed,
                          std::span<const Absence> absences) {
  Lifetimes lifetimes;
  lifetimes.steps.reserve(order.size());
  lifetimes.buffers =
      assign_buffers(problem, order, [&](int, const StepBuffers& touched) { lifetimes.steps.push_back(touched); });
  for (size_t state = 0; state < streamed.size(); ++state)
    lifetimes.buffers[state] = {0, static_cast<int>(order.size()), streamed[state]};
  if (!absences.empty()) cut_out(absences, lifetimes);
  std::tie(lifetimes.peak_bytes, lifetimes.peak_step) = find_peak(lifetimes.buffers, order.size());
  return lifetimes;
}

}  // namespace snug::search
