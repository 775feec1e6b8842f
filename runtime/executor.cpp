#include "snug/runtime/executor.h"

#include <algorithm>
#include <cmath>

#include "snug/runtime/cpu/convert.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

constexpr uint8_t kPoison = 0xff;  // NaN in every float type

std::vector<Call> bind(const Program& program, uintptr_t arena) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a rehearsal binds before there is an arena to point into
  const auto address = [&](Bytes offset) { return reinterpret_cast<std::byte*>(arena + offset); };
  const auto place = [&](const std::vector<Value>& values, const std::vector<Bytes>& offsets) {
    std::vector<Tensor> tensors;
    for (size_t i = 0; i < values.size(); ++i) tensors.push_back({type_of(values[i]), address(offsets[i])});
    return tensors;
  };
  std::vector<Call> calls;
  for (const Launch& launch : program.launches) {
    const Node& node = program.graph->nodes()[launch.node];
    calls.push_back({node.op.get(),
                     node.label(),
                     place(node.inputs, launch.inputs),
                     place(node.outputs, launch.outputs),
                     {address(launch.workspace.offset), static_cast<size_t>(launch.workspace.bytes)}});
  }
  return calls;
}

}  // namespace

Executor::Executor(Backend& backend, const StepPlan& plan)
    : backend_(backend), plan_(plan), arena_(backend.allocate(plan.arena_bytes)) {
  // Filling also commits the CPU's pages, so a run that has started cannot be killed for them later.
  backend_.fill(memory({0, plan.arena_bytes}), kPoison);
  for (const Slot& slot : plan.slots) backend_.fill(memory(slot.region()), 0);
  for (const Phase phase : kPhases) {
    calls_[phase] = bind(plan.programs[phase], reinterpret_cast<uintptr_t>(arena_.get()));
    if (!plan.guarded) recordings_[phase] = backend_.record(calls_[phase]);
  }
  backend_.wait();
}

void Executor::rehearse(Backend& backend, const StepPlan& plan) {
  std::vector<Call> calls;
  for (const Program& program : plan.programs) {
    for (Call& call : bind(program, 0)) calls.push_back(std::move(call));
  }
  backend.rehearse(calls);
}

void Executor::run(Phase phase) {
  if (plan_.guarded) {
    run_checked(phase);
  } else {
    recordings_[phase]();
  }
}

void Executor::run_checked(Phase phase) {
  for (size_t i = 0; i < calls_[phase].size(); ++i) {
    const Call& call = calls_[phase][i];
    backend_.run(call);
    for (const Tensor& output : call.outputs) check_edges(call, output.data, output.bytes());
    if (!call.workspace.empty()) check_edges(call, call.workspace.data(), std::ssize(call.workspace));
    for (const Region& dead : plan_.programs[phase].launches[i].retired) backend_.fill(memory(dead), kPoison);
  }
}

void Executor::check_edges(const Call& call, const std::byte* data, Bytes bytes) {
  for (const std::byte* edge : {data - kAlignment, data + bytes}) {
    std::array<std::byte, kAlignment> guard{};
    backend_.read(edge, guard);
    if (std::count(guard.begin(), guard.end(), std::byte{kPoison}) != kAlignment) {
      fail("{}: wrote {} its buffer of {} bytes", call.label, edge < data ? "before" : "past", bytes);
    }
  }
}

std::string Executor::find_non_finite(Phase phase) {
  for (const Call& call : calls_[phase]) {
    backend_.run(call);
    for (const Tensor& output : call.outputs) {
      if (output.is_float() && !is_finite(output)) return call.label;
    }
  }
  return "";
}

bool Executor::is_finite(const Tensor& tensor) {
  constexpr int64_t kChunk = 1 << 18;
  std::vector<std::byte> stored(kChunk * size_of(tensor.dtype));
  std::vector<float> values(kChunk);
  for (int64_t first = 0; first < tensor.elements(); first += kChunk) {
    const int64_t count = std::min(kChunk, tensor.elements() - first);
    backend_.read(tensor.data + first * size_of(tensor.dtype), std::span(stored).first(count * size_of(tensor.dtype)));
    cpu::convert(stored.data(), tensor.dtype, values.data(), DType::f32, count);
    if (!std::all_of(values.begin(), values.begin() + count, [](float v) { return std::isfinite(v); })) return false;
  }
  return true;
}

}  // namespace snug
