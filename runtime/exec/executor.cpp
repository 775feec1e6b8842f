#include "snug/runtime/exec/executor.h"

#include <algorithm>
#include <cmath>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/cpu/convert.h"
#include "snug/runtime/exec/transfer.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

constexpr uint8_t kPoison = 0xff;  // NaN in every float type

struct Bases {
  const std::byte* arena;
  const std::byte* host;

  std::byte* address(Bytes offset) const {
    const bool on_host = offset >= kHostBase;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a rehearsal binds before there is an arena to point into
    return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(on_host ? host : arena) + offset % kHostBase);
  }
};

Call bind(const Graph& graph, const Launch& launch, Bases bases) {
  const auto place = [&](const std::vector<Value>& values, const std::vector<Bytes>& offsets) {
    std::vector<Tensor> tensors;
    tensors.reserve(values.size());
    for (size_t i = 0; i < values.size(); ++i) tensors.push_back({type_of(values[i]), bases.address(offsets[i])});
    return tensors;
  };
  const Node& node = graph.nodes()[launch.node];
  return {node.op.get(),
          node.label(),
          place(node.inputs, launch.inputs),
          place(node.outputs, launch.outputs),
          {bases.address(launch.workspace.offset), static_cast<size_t>(launch.workspace.bytes)}};
}

Call bind(const Transfer& transfer, Copy::End end, Bases bases) {
  static const std::array copies{Copy(Copy::End::start, false), Copy(Copy::End::start, true),
                                 Copy(Copy::End::done, false), Copy(Copy::End::done, true)};
  const Copy& copy = copies[2 * static_cast<int>(end) + (transfer.to_host() ? 1 : 0)];
  const TensorType type = type_of(transfer.value);
  return {&copy,
          fmt::format("{}: {}", label_of(transfer), copy.name()),
          {{type, bases.address(transfer.from)}},
          {{type, bases.address(transfer.to)}}};
}

Call bind(const Collective& collective, const CollectiveEnd& end, Bases bases) {
  Call call{&end, std::string(end.name())};
  for (const Region& part : collective.parts)
    call.outputs.push_back({{{part.bytes}, DType::u8}, bases.address(part.offset)});
  return call;
}

bool is_collective(const Call& call) { return dynamic_cast<const CollectiveEnd*>(call.op) != nullptr; }
bool is_copy(const Call& call) { return dynamic_cast<const Copy*>(call.op) != nullptr; }
bool is_launch(const Call& call) { return !is_copy(call) && !is_collective(call); }

}  // namespace

Executor::Executor(Backend& backend, const StepPlan& plan, std::byte* host, const Executor* first)
    : backend_(backend),
      plan_(plan),
      arena_(first ? first->arena_ : backend.allocate(plan.arena_bytes)),
      host_(host),
      communicator_(plan.ranks > 1 ? &backend.communicator() : nullptr) {
  if (communicator_) collective_ends_ = CollectiveEnd::all(*communicator_);
  // Filling also commits the CPU's pages, so a run that has started cannot be killed for them later.
  if (!first) backend_.fill(memory({0, plan.arena_bytes}), kPoison);
  if (!first && host_) backend_.fill(memory({kHostBase, plan.host_bytes}), kPoison);
  for (const Slot& slot : plan.slots) backend_.fill(memory(slot.region()), 0);
  for (const Phase phase : kPhases) {
    bind_program(phase);
    if (!plan.guarded) record(phase);
  }
  backend_.wait();
}

void Executor::rehearse(Backend& backend, const StepPlan& plan, const std::byte* host) {
  std::vector<Call> calls;
  for (const Program& program : plan.programs) {
    for (const Launch& launch : program.launches) calls.push_back(bind(*program.graph, launch, {nullptr, host}));
  }
  backend.rehearse(calls, {host, static_cast<size_t>(plan.host_bytes)});
}

void Executor::rehearse_collectives(Backend& backend, const StepPlan& plan) {
  if (plan.ranks == 1) return;
  Communicator& communicator = backend.communicator();
  const std::deque<CollectiveEnd> ends = CollectiveEnd::all(communicator);
  for (const Program& program : plan.programs) {
    for (Collective collective : program.collectives) {
      Bytes end = 0;
      for (Region& part : collective.parts) part.offset = std::exchange(end, end + round_up(part.bytes, kAlignment));
      const Allocation scratch = backend.allocate(end);
      backend.run(bind(collective, ends[static_cast<int>(collective.kind)], {scratch.get(), nullptr}));
      communicator.finish();
      backend.wait();
      communicator.peers.check();
    }
  }
}

// Each launch between the ends of its transfers, and then the collectives.
void Executor::bind_program(Phase phase) {
  const Program& program = plan_.programs[phase];
  const Bases bases{arena_.get(), host_};
  const std::vector<TransfersAround> around = transfers_by_launch(program);
  std::vector<Call>& calls = calls_[phase];
  for (int launch = 0; launch < std::ssize(program.launches); ++launch) {
    for (const auto& [transfer, end] : around[launch].before) calls.push_back(bind(*transfer, end, bases));
    calls.push_back(bind(*program.graph, program.launches[launch], bases));
    calls.back().rank = communicator_ ? communicator_->peers.rank() : 0;
    for (const auto& [transfer, end] : around[launch].after) calls.push_back(bind(*transfer, end, bases));
    for (const Collective& collective : program.collectives) {
      if (collective.after == launch)
        calls.push_back(bind(collective, collective_ends_[static_cast<int>(collective.kind)], bases));
    }
    if (std::ranges::count(program.collectives, launch + 1, &Collective::before) > 0)
      calls.push_back(bind(Collective(), collective_ends_.back(), bases));
    ends_[phase].push_back(calls.size());
  }
}

std::vector<Call> Executor::calls_of(Phase phase, bool last) const {
  std::vector<Call> calls = calls_[phase];
  if (!last) std::erase_if(calls, is_collective);
  return calls;
}

std::span<std::byte> Executor::memory(Region region) const {
  return {Bases{arena_.get(), host_}.address(region.offset), static_cast<size_t>(region.bytes)};
}

// Transfers and collectives stay outside the recordings, which then remain plain chains and run a little faster.
void Executor::record(Phase phase) {
  for (std::span<const Call> rest = calls_[phase]; !rest.empty();) {
    const size_t launches = std::ranges::find_if_not(rest, is_launch) - rest.begin();
    if (launches > 0) {
      recordings_[phase].push_back({backend_.record(rest.first(launches))});
    } else {
      recordings_[phase].push_back({[this, &call = rest.front()] { backend_.run(call); }, is_collective(rest.front())});
    }
    rest = rest.subspan(std::max<size_t>(1, launches));
  }
}

void Executor::run(Phase phase, bool last) {
  if (plan_.guarded) return run_checked(phase, last);
  for (const Stretch& stretch : recordings_[phase]) {
    if (last || !stretch.collective) stretch.queue();
  }
}

void Executor::sit_out(Phase phase) {
  for (const Collective& collective : plan_.programs[phase].collectives) {
    if (collective.kind == Collective::Kind::broadcast) continue;
    for (const Region& part : collective.parts) backend_.fill(memory(part), 0);
  }
  for (const Call& call : calls_[phase]) {
    if (is_collective(call)) backend_.run(call);
  }
}

Executor::Timing Executor::time(Phase phase, bool last) {
  const std::vector<Call> calls = calls_of(phase, last);
  const std::vector<double> seconds = backend_.time(calls);
  Timing timing;
  for (size_t i = 0; i < seconds.size(); ++i) {
    if (is_launch(calls[i])) {
      timing.launch_seconds.push_back(seconds[i]);
    } else {
      timing.waiting_seconds += seconds[i];
    }
  }
  return timing;
}

void Executor::run_checked(Phase phase, bool last) {
  // A larger variant's values may lie where this one's guards do.
  for (const Slot& slot : plan_.slots) {
    if (slot.role >= Role::control && slot.role <= Role::input)
      backend_.fill(memory({slot.region().end(), kAlignment}), kPoison);
  }
  const Program& program = plan_.programs[phase];
  size_t next = 0;
  for (int i = 0; i < std::ssize(program.launches); ++i) {
    for (; next < ends_[phase][i]; ++next) {
      const Call& call = calls_[phase][next];
      if (!last && is_collective(call)) continue;
      is_collective(call) ? backend_.run(call) : backend_.run_alone(call);
      if (is_copy(call)) continue;  // places on the host are used again with no poison between
      for (const Tensor& output : call.outputs) check_edges(call, output.data, room_of(output));
      if (!call.workspace.empty()) check_edges(call, call.workspace.data(), std::ssize(call.workspace));
    }
    for (const Region& dead : program.launches[i].retired) backend_.fill(memory(dead), kPoison);
  }
}

// The zeros that fill a state's last shard are no guard.
Bytes Executor::room_of(const Tensor& tensor) const {
  if (!communicator_) return tensor.bytes();
  const auto slot =
      std::ranges::find(plan_.slots, tensor.data, [&](const Slot& s) { return memory(s.region()).data(); });
  return slot == plan_.slots.end() ? tensor.bytes() : std::max(tensor.bytes(), slot->held_bytes());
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

std::string Executor::find_non_finite(Phase phase, bool last) {
  std::string first;
  // On to the end, so that no transfer is left running.
  for (const Call& call : calls_of(phase, last)) {
    backend_.run(call);
    for (const Tensor& output : call.outputs) {
      if (first.empty() && is_launch(call) && output.is_float() && !is_finite(output)) first = call.label;
    }
  }
  return first;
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
