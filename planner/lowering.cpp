#include "snug/planner/lowering.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "snug/planner/cost_model.h"

namespace snug {

Lowering::Lowering(std::shared_ptr<const Graph> graph, const Request& request) : graph_(std::move(graph)) {
  const bool guarded = request.options.check;
  problem_.tensor_bytes.resize(graph_->value_count());
  for (size_t index = 0; index < graph_->nodes().size(); ++index) {
    const Node& node = graph_->nodes()[index];
    if (node.op->traits().view) continue;
    for (const Value output : node.outputs) {
      if (is_transient(output))
        problem_.tensor_bytes[Graph::id(output)] = padded_bytes(type_of(output).bytes(), guarded);
    }
    const Bytes workspace = node.op->workspace(types_of(node.inputs), request.device);
    problem_.tasks.push_back(make_task(node, request));
    problem_.tasks.back().scratch_bytes = workspace > 0 ? padded_bytes(workspace, guarded) : 0;
    node_of_task_.push_back(static_cast<int>(index));
    workspace_of_task_.push_back(workspace);
  }
}

search::Task Lowering::make_task(const Node& node, const Request& request) const {
  const Traits traits = node.op->traits();
  search::Task task{.cost = estimate_seconds(node, request.device), .repeatable = !traits.writes_state};
  std::vector<int> read_of_input;
  for (const Value input : node.inputs) {
    read_of_input.push_back(static_cast<int>(task.reads.size()));
    if (is_made(input)) task.reads.push_back(Graph::id(graph_->storage(input)));
  }
  for (const Value output : node.outputs) task.writes.push_back(Graph::id(output));
  if (!request.options.in_place) return task;
  for (const auto [output, input] : traits.overwrites) {
    const Value taken = node.inputs[input];
    // The same tensor may arrive as another input too, which the kernel must also be able to lose.
    const auto spared = [&, output = output](int other) {
      return graph_->storage(node.inputs[other]) == graph_->storage(taken) &&
             std::none_of(traits.overwrites.begin(), traits.overwrites.end(),
                          [&](const Overwrite& pair) { return pair.output == output && pair.input == other; });
    };
    bool safe = is_transient(taken) && type_of(taken).bytes() == type_of(node.outputs[output]).bytes();
    for (int other = 0; safe && other < std::ssize(node.inputs); ++other) safe = !spared(other);
    if (safe) {
      task.overwrites.push_back({output, read_of_input[input]});
    }
  }
  return task;
}

search::Order Lowering::graph_order() const {
  search::Order order(problem_.tasks.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

double Lowering::seconds(const search::Order& order) const {
  double total = 0;
  for (const int task : order) total += problem_.tasks[task].cost;
  return total;
}

Bytes Lowering::largest_task_bytes() const {
  Bytes largest = 0;
  for (const search::Task& task : problem_.tasks) {
    Bytes bytes = task.scratch_bytes;
    for (const int tensor : std::set(task.reads.begin(), task.reads.end())) bytes += problem_.tensor_bytes[tensor];
    if (task.overwrites.empty()) {
      for (const int tensor : task.writes) bytes += problem_.tensor_bytes[tensor];
    }
    largest = std::max(largest, bytes);
  }
  return largest;
}

Layout Lowering::lay_out(search::Order order, std::vector<search::Offload> offloads) const {
  search::Lifetimes lifetimes = search::trace_lifetimes(problem_, order, offloads);
  search::Packing packing = search::pack(lifetimes.buffers);
  return {std::move(order), std::move(offloads), std::move(lifetimes), std::move(packing)};
}

Bytes Lowering::host_bytes(const std::vector<search::Offload>& offloads) const {
  Bytes bytes = 0;
  for (const search::Offload& offload : offloads) bytes += problem_.tensor_bytes[offload.tensor];
  return bytes;
}

std::vector<Transfer> Lowering::make_transfers(const Layout& layout, const Slots& slots) const {
  std::multimap<double, Transfer> by_turn;
  Bytes host = slots.host_end();
  for (size_t i = 0; i < layout.offloads.size(); ++i) {
    const auto& [tensor, written, out, back] = layout.offloads[i];
    const Value value = *std::ranges::find(node_at(layout, written).outputs, tensor, Graph::id);
    const auto [from, to] = layout.lifetimes.moves[i];
    by_turn.insert({out.turn, {value, slots.end() + layout.packing.offsets[from], host, out.first, out.last}});
    by_turn.insert({back.turn, {value, host, slots.end() + layout.packing.offsets[to], back.first, back.last}});
    host += problem_.tensor_bytes[tensor];
  }
  std::vector<Transfer> transfers;
  transfers.reserve(by_turn.size());
  for (const auto& [turn, transfer] : by_turn) transfers.push_back(transfer);
  return transfers;
}

Program Lowering::make_program(const Layout& layout, const Slots& slots) const {
  const auto buffer_offset = [&](int buffer) { return slots.end() + layout.packing.offsets[buffer]; };
  const auto offset = [&](Value value, int buffer) {
    return is_transient(value) ? buffer_offset(buffer)
                               : slots.offset_of(graph_->states()[graph_->info(graph_->storage(value)).state]);
  };
  Program program{graph_, {}, make_transfers(layout, slots)};
  for (size_t step = 0; step < layout.order.size(); ++step) {
    const int task = layout.order[step];
    const search::StepBuffers& buffers = layout.lifetimes.steps[step];
    Launch& launch = program.launches.emplace_back(Launch{.node = node_of_task_[task]});
    const Node& node = graph_->nodes()[launch.node];
    size_t read = 0;
    for (const Value input : node.inputs)
      launch.inputs.push_back(offset(input, is_made(input) ? buffers.reads[read++] : -1));
    for (size_t i = 0; i < node.outputs.size(); ++i)
      launch.outputs.push_back(offset(node.outputs[i], buffers.writes[i]));
    if (buffers.scratch >= 0) launch.workspace = {buffer_offset(buffers.scratch), workspace_of_task_[task]};
  }
  for (int buffer = 0; buffer < std::ssize(layout.lifetimes.buffers); ++buffer) {
    const search::Buffer& life = layout.lifetimes.buffers[buffer];
    if (life.bytes > 0) program.launches[life.end - 1].retired.push_back({buffer_offset(buffer), life.bytes});
  }
  return program;
}

int64_t Lowering::count_in_place(const Layout& layout) const {
  return std::count_if(layout.lifetimes.steps.begin(), layout.lifetimes.steps.end(), [](const search::StepBuffers& s) {
    return std::find_first_of(s.writes.begin(), s.writes.end(), s.reads.begin(), s.reads.end()) != s.writes.end();
  });
}

std::vector<LiveTensor> Lowering::peak_tensors(const Layout& layout) const {
  const search::Lifetimes& lifetimes = layout.lifetimes;
  std::map<int, LiveTensor> by_buffer;
  const auto note = [&](int buffer, const Node& node, Value value) {
    const search::Buffer& life = lifetimes.buffers[buffer];
    if (!is_transient(value) || life.begin > lifetimes.peak_step || life.end <= lifetimes.peak_step) return;
    by_buffer[buffer] = {node.label() + ' ' + to_string(value.shape()), type_of(value).bytes(), node.scope};
  };
  for (size_t i = 0; i < layout.offloads.size(); ++i) {
    const Node& node = node_at(layout, layout.offloads[i].written);
    note(lifetimes.moves[i].to, node, *std::ranges::find(node.outputs, layout.offloads[i].tensor, Graph::id));
  }
  for (int step = 0; step <= lifetimes.peak_step && step < std::ssize(layout.order); ++step) {
    const Node& node = node_at(layout, step);
    for (size_t i = 0; i < node.outputs.size(); ++i) note(lifetimes.steps[step].writes[i], node, node.outputs[i]);
  }
  std::vector<LiveTensor> tensors;
  tensors.reserve(by_buffer.size());
  for (auto& [buffer, tensor] : by_buffer) tensors.push_back(std::move(tensor));
  std::stable_sort(tensors.begin(), tensors.end(), [](const auto& a, const auto& b) { return a.bytes > b.bytes; });
  return tensors;
}

Bytes Lowering::peak_workspace(const Layout& layout) const {
  return layout.order.empty() ? 0 : workspace_of_task_[layout.order[layout.lifetimes.peak_step]];
}

}  // namespace snug
