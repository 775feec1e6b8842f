#include "snug/planner/lowering.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "snug/planner/cost_model.h"
#include "snug/planner/search/ladder.h"
#include "snug/runtime/ir/loop.h"

namespace snug {
namespace {

// What a node touches of a state that it reaches in place.
Bytes picked_bytes(const Node& node, size_t input) {
  const Traits traits = node.op->traits();
  const auto loop = traits.own_kernel ? nullptr : node.op->loop(types_of(node.inputs));
  if (loop) return loop->bytes_by_input()[static_cast<int>(input)];
  const TensorType state = type_of(node.inputs[input]);
  if (traits.writes_state && input < node.outputs.size())
    return type_of(node.inputs[node.outputs.size() + input]).elements() * size_of(state.dtype);
  return traits.picks && input == 0 ? type_of(node.outputs[0]).bytes() : state.bytes();
}

}  // namespace

Lowering::Lowering(std::shared_ptr<const Graph> graph, const Request& request)
    : graph_(std::move(graph)), guarded_(request.options.check), is_written_(graph_->states().size()) {
  for (const Node& node : graph_->nodes()) {
    for (const Value output : node.outputs) {
      if (node.op->traits().writes_state) is_written_[state_of(output)] = true;
    }
  }
  problem_.states = static_cast<int>(is_written_.size());
  problem_.bytes_per_run = request.device.overhead_bytes_per_launch;
  problem_.tasks.reserve(graph_->nodes().size());
  problem_.tensor_bytes.resize(graph_->value_count());
  for (size_t index = 0; index < graph_->nodes().size(); ++index) {
    const Node& node = graph_->nodes()[index];
    if (node.op->traits().view) continue;
    for (const Value output : node.outputs) {
      if (is_transient(output))
        problem_.tensor_bytes[Graph::id(output)] = padded_bytes(type_of(output).bytes(), guarded_);
    }
    const Bytes workspace = node.op->workspace(types_of(node.inputs), request.device);
    problem_.tasks.push_back(make_task(node, request));
    problem_.tasks.back().scratch_bytes = workspace > 0 ? padded_bytes(workspace, guarded_) : 0;
    node_of_task_.push_back(static_cast<int>(index));
    workspace_of_task_.push_back(workspace);
  }
}

search::Task Lowering::make_task(const Node& node, const Request& request) const {
  const Traits traits = node.op->traits();
  search::Task task{.cost = estimate_seconds(node, request.device), .repeatable = !traits.writes_state};
  std::vector<int> read_of_input;
  for (const Value input : node.inputs) {
    if (!traits.overwrites.empty()) read_of_input.push_back(static_cast<int>(task.reads.size()));
    if (is_made(input)) task.reads.push_back(Graph::id(graph_->storage(input)));
  }
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!is_transient(node.inputs[i]) && !only_picks(node, i))
      task.states.push_back({state_of(node.inputs[i]), traits.writes_state && i < node.outputs.size()});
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

bool Lowering::only_picks(const Node& node, size_t input) const {
  if (is_data(graph_->states()[state_of(node.inputs[input])].role)) return true;
  return input == 0 && !is_written_[state_of(node.inputs[0])] && node.op->traits().picks &&
         type_of(node.outputs[0]).bytes() < type_of(node.inputs[0]).bytes();
}

search::Order Lowering::graph_order() const {
  search::Order order(problem_.tasks.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

double Lowering::seconds(const search::Order& order) const { return search::cost_of(problem_, order); }

Bytes Lowering::largest_task_bytes(const search::Streamed& streamed) const {
  Bytes largest = 0;
  std::vector<const search::Task*> reader(problem_.tensor_bytes.size());  // the last, so that each counts once
  std::vector<const search::Task*> user(streamed.size());
  for (const search::Task& task : problem_.tasks) {
    Bytes bytes = task.scratch_bytes;
    for (const int tensor : task.reads)
      bytes += std::exchange(reader[tensor], &task) == &task ? 0 : problem_.tensor_bytes[tensor];
    if (task.overwrites.empty()) {
      for (const int tensor : task.writes) bytes += problem_.tensor_bytes[tensor];
    }
    for (const search::StateUse& use : task.states)
      bytes += std::exchange(user[use.state], &task) == &task ? 0 : streamed[use.state];
    largest = std::max(largest, bytes);
  }
  return largest;
}

search::Streamed Lowering::streamed(const Slots& slots) const {
  search::Streamed streamed(problem_.states);
  for (size_t task = 0; task < problem_.tasks.size() && slots.host_bytes() > 0; ++task) {
    for (const search::StateUse& use : problem_.tasks[task].states) {
      if (slots.offset_of(*graph_, use.state) >= kHostBase)
        streamed[use.state] = padded_bytes(graph_->states()[use.state].held_type().bytes(), guarded_);
    }
  }
  return streamed;
}

Bytes Lowering::bytes_reached_on_host(const Slots& slots, bool fetches) const {
  Bytes bytes = 0;
  for (size_t task = 0; task < problem_.tasks.size() && slots.host_bytes() > 0; ++task) {
    const Node& node = graph_->nodes()[node_of_task_[task]];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const int state = state_of(node.inputs[i]);
      if (state < 0 || slots.offset_of(*graph_, state) < kHostBase) continue;
      bytes += only_picks(node, i) ? picked_bytes(node, i) : fetches ? 0 : type_of(node.inputs[i]).bytes();
    }
  }
  return bytes;
}

Layout Lowering::lay_out(search::Order order, search::Streamed streamed, std::vector<search::Absence> absences,
                         const search::Packing* packing) const {
  streamed.resize(problem_.states);
  search::Lifetimes lifetimes = search::trace_lifetimes(problem_, order, streamed, absences);
  search::Packing packed = packing ? *packing : search::pack(lifetimes.buffers);
  return {std::move(order), std::move(streamed), std::move(absences), std::move(lifetimes), std::move(packed)};
}

void Lowering::for_each_operand(const Layout& layout, int step, const std::function<void(Value, int)>& visit) const {
  const Node& node = node_at(layout, step);
  const search::StepBuffers& buffers = layout.lifetimes.steps[step];
  std::vector<int> of_input;
  auto read = buffers.reads.begin();
  auto state = buffers.states.begin();
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value input = node.inputs[i];
    int buffer = is_made(input) ? *read++ : -1;
    if (!is_transient(input)) {
      buffer = only_picks(node, i) ? -1 : *state++;
      if (layout.streamed[state_of(input)] == 0) buffer = -1;
    }
    visit(graph_->storage(input), of_input.emplace_back(buffer));
  }
  for (size_t i = 0; i < node.outputs.size(); ++i)
    visit(node.outputs[i], is_transient(node.outputs[i]) ? buffers.writes[i] : of_input[i]);
}

std::vector<Transfer> Lowering::make_transfers(const Layout& layout, const Slots& slots) const {
  const auto place = [&](int buffer) { return slots.end() + layout.packing.offsets[buffer]; };
  std::vector<Transfer> transfers;
  for (size_t i = 0; i < layout.absences.size(); ++i) {
    const search::Absence& absence = layout.absences[i];
    const search::Move move = layout.lifetimes.moves[i];
    if (!absence.out && !absence.back) continue;
    const Bytes host = absence.buffer < problem_.states ? slots.offset_of(*graph_, absence.buffer)
                                                        : slots.host_end() + absence.host_offset;
    // The last value that its buffer has held, or for a first fetch the first that it will.
    Value held;
    for_each_operand(layout, absence.after >= 0 ? absence.after : absence.back->last + 1, [&](Value value, int buffer) {
      if (absence.after >= 0 ? buffer == move.from : buffer == move.to && !held) held = value;
    });
    if (absence.out) transfers.push_back({held, place(move.from), host, absence.out->first, absence.out->last});
    if (absence.back) transfers.push_back({held, host, place(move.to), absence.back->first, absence.back->last});
  }
  std::ranges::stable_sort(transfers, {}, [](const Transfer& copy) { return std::pair(copy.first, copy.last); });
  return transfers;
}

Program Lowering::make_program(const Layout& layout, const Slots& slots) const {
  const auto place = [&](int buffer) { return slots.end() + layout.packing.offsets[buffer]; };
  Program program{graph_, {}, make_transfers(layout, slots)};
  program.launches.reserve(layout.order.size());
  for (int step = 0; step < std::ssize(layout.order); ++step) {
    const int task = layout.order[step];
    Launch& launch = program.launches.emplace_back(Launch{.node = node_of_task_[task]});
    const size_t inputs = node_at(layout, step).inputs.size();
    for_each_operand(layout, step, [&](Value value, int buffer) {
      (launch.inputs.size() < inputs ? launch.inputs : launch.outputs)
          .push_back(buffer >= 0 ? place(buffer) : slots.offset_of(*graph_, state_of(value)));
    });
    if (const int scratch = layout.lifetimes.steps[step].scratch; scratch >= 0)
      launch.workspace = {place(scratch), workspace_of_task_[task]};
  }
  for (int buffer = 0; buffer < std::ssize(layout.lifetimes.buffers); ++buffer) {
    const search::Buffer& life = layout.lifetimes.buffers[buffer];
    if (life.bytes > 0 && life.end > life.begin)
      program.launches[life.end - 1].retired.push_back({place(buffer), life.bytes});
  }
  return program;
}

int64_t Lowering::count_in_place(const Layout& layout) const {
  int64_t count = 0;
  for (size_t step = 0; step < layout.order.size(); ++step) {
    const search::StepBuffers& touched = layout.lifetimes.steps[step];
    if (problem_.tasks[layout.order[step]].overwrites.empty()) continue;
    count += std::ranges::find_first_of(touched.writes, touched.reads) != touched.writes.end() ? 1 : 0;
  }
  return count;
}

std::vector<LiveTensor> Lowering::peak_tensors(const Layout& layout) const {
  const search::Lifetimes& lifetimes = layout.lifetimes;
  std::map<int, Value> held;  // by buffer: its last value up to the peak, or else its first
  for (int step = 0; step < std::ssize(layout.order); ++step) {
    for_each_operand(layout, step, [&](Value value, int buffer) {
      if (buffer < 0) return;
      const search::Buffer& life = lifetimes.buffers[buffer];
      if (life.begin > lifetimes.peak_step || life.end <= lifetimes.peak_step) return;
      if (step <= lifetimes.peak_step || !held.contains(buffer)) held[buffer] = value;
    });
  }
  std::vector<LiveTensor> tensors;
  for (const auto& [buffer, value] : held) {
    const std::string shape = to_string(value.shape());
    if (is_transient(value)) {
      const Node& maker = *graph_->producer(value);
      tensors.push_back({maker.label() + ' ' + shape, type_of(value).bytes(), maker.scope});
    } else {
      const State& state = graph_->states()[state_of(value)];
      const char* what = state.role == Role::gradient ? "its gradient, fetched" : "fetched";
      tensors.push_back(
          {fmt::format("{}: {} {}", state.name, what, shape), type_of(value).bytes(), state.name, state.role});
    }
  }
  std::stable_sort(tensors.begin(), tensors.end(), [](const auto& a, const auto& b) { return a.bytes > b.bytes; });
  return tensors;
}

Bytes Lowering::peak_workspace(const Layout& layout) const {
  return layout.order.empty() ? 0 : workspace_of_task_[layout.order[layout.lifetimes.peak_step]];
}

}  // namespace snug
