#include "snug/planner/search/lifetimes.h"

#include <algorithm>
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

/// Ends the copy's buffer after its flight out, and gives the later steps a new one.
void split_buffer(const Problem& problem, const Order& order, const Offload& offload, Lifetimes& lifetimes) {
  const std::vector<int>& outputs = problem.tasks[order[offload.written]].writes;
  const auto output = std::find(outputs.begin(), outputs.end(), offload.tensor) - outputs.begin();
  const Move move{lifetimes.steps[offload.written].writes.at(output), static_cast<int>(lifetimes.buffers.size())};
  const Buffer whole = lifetimes.buffers[move.from];
  lifetimes.buffers[move.from].end = offload.out.last + 1;
  lifetimes.buffers.push_back({offload.back.first, whole.end, whole.bytes});
  for (int step = offload.back.first; step < whole.end; ++step) {
    std::ranges::replace(lifetimes.steps[step].reads, move.from, move.to);
    std::ranges::replace(lifetimes.steps[step].writes, move.from, move.to);
  }
  lifetimes.moves.push_back(move);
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

Lifetimes trace_lifetimes(const Problem& problem, const Order& order, std::span<const Offload> offloads) {
  const TaskGraph graph(problem);
  const std::vector<std::vector<int>> last_reads = find_last_reads(graph, order);
  Lifetimes lifetimes;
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
    if (task.scratch_bytes > 0) touched.scratch = new_buffer(task.scratch_bytes);
  }
  for (const Offload& offload : offloads) split_buffer(problem, order, offload, lifetimes);
  find_peak(lifetimes);
  return lifetimes;
}

}  // namespace snug::search
