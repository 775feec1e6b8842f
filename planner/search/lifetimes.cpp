#include "snug/planner/search/lifetimes.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <string>

#include "snug/planner/search/task_graph.h"

namespace snug::search {
namespace {

/// For each step, the reads whose copy is not read again.
std::vector<std::vector<int>> find_last_reads(const TaskGraph& graph, const Order& order) {
  std::vector<std::vector<int>> last_reads(order.size());
  std::vector<bool> read_later(graph.bytes.size());
  for (size_t step = order.size(); step-- > 0;) {
    if (order[step] < 0 || order[step] >= graph.size()) {
      throw std::invalid_argument("the order names task " + std::to_string(order[step]) + ", which does not exist");
    }
    const Node& node = graph.nodes[order[step]];
    for (int tensor : node.writes) read_later[tensor] = false;
    for (int tensor : node.reads) {
      if (!read_later[tensor]) last_reads[step].push_back(tensor);
      read_later[tensor] = true;
    }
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

void find_peak(Lifetimes& lifetimes) {
  std::vector<int64_t> change(lifetimes.steps.size() + 1);
  for (const Buffer& buffer : lifetimes.buffers) {
    change[buffer.begin] += buffer.bytes;
    change[buffer.end] -= buffer.bytes;
  }
  int64_t live = 0;
  for (int step = 0; step < std::ssize(lifetimes.steps); ++step) {
    live += change[step];
    if (live <= lifetimes.peak_bytes) continue;
    lifetimes.peak_bytes = live;
    lifetimes.peak_step = step;
  }
}

}  // namespace

Lifetimes trace_lifetimes(const Problem& problem, const Order& order, const Streamed& streamed,
                          std::span<const Absence> absences) {
  const TaskGraph graph(problem);
  const std::vector<std::vector<int>> last_reads = find_last_reads(graph, order);
  Lifetimes lifetimes;
  lifetimes.buffers.resize(problem.states);
  for (size_t state = 0; state < streamed.size(); ++state)
    lifetimes.buffers[state] = {0, static_cast<int>(order.size()), streamed[state]};
  lifetimes.steps.reserve(order.size());
  std::vector<int> buffer_of(graph.bytes.size(), -1);
  for (int step = 0; step < std::ssize(order); ++step) {
    const Task& task = problem.tasks[order[step]];
    const auto new_buffer = [&](int64_t bytes) {
      lifetimes.buffers.push_back({step, step + 1, bytes});
      return static_cast<int>(lifetimes.buffers.size()) - 1;
    };
    StepBuffers& touched = lifetimes.steps.emplace_back();
    for (int tensor : task.reads) {
      touched.reads.push_back(buffer_of[tensor]);
      lifetimes.buffers[buffer_of[tensor]].end = step + 1;
    }
    for (int tensor : task.writes) buffer_of[tensor] = -1;
    choose_overwrites(
        graph.nodes[order[step]].overwrites,
        [&](int tensor) { return std::binary_search(last_reads[step].begin(), last_reads[step].end(), tensor); },
        [&](const Overwrite& pair) { buffer_of[pair.write] = buffer_of[pair.read]; });
    for (int tensor : task.writes) {
      if (buffer_of[tensor] < 0) buffer_of[tensor] = new_buffer(graph.bytes[tensor]);
      touched.writes.push_back(buffer_of[tensor]);
    }
    for (const StateUse& use : task.states) touched.states.push_back(use.state);
    if (task.scratch_bytes > 0) touched.scratch = new_buffer(task.scratch_bytes);
  }
  if (!absences.empty()) cut_out(absences, lifetimes);
  find_peak(lifetimes);
  return lifetimes;
}

}  // namespace snug::search
