#include "snug/planner/slots.h"

#include <algorithm>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/fail.h"

namespace snug {

Bytes padded_bytes(Bytes bytes, bool guarded) { return round_up(bytes, kAlignment) + (guarded ? kAlignment : 0); }

Slots::Slots(const StepGraphs& step, bool guarded, bool optimizer_on_host)
    : end_(guarded ? kAlignment : 0), host_end_(kHostBase + end_) {
  std::map<std::pair<Role, std::string>, TensorType> types;
  const auto declare = [&](const State& state) {
    const auto [known, fresh] = types.try_emplace({state.role, state.name}, state.type);
    if (fresh) slots_.push_back({state});
    if (known->second != state.type) {
      reject("{}: it is {} in one trace of the model and {} in another", state.name, to_string(known->second.shape),
             to_string(state.type.shape));
    }
  };
  // The model's own declarations come first: they carry the initial values, and even unused weights are saved.
  for (const Phase phase : {Phase::piece, Phase::evaluate}) {
    for (const State& state : step.graphs[phase]->states()) {
      if (state.role == Role::parameter || state.role == Role::statistic) declare(state);
    }
  }
  for (const auto& graph : step.graphs) {
    for (const State& state : used_states(*graph)) declare(state);
  }

  const auto on_host = [&](const Slot& slot) { return optimizer_on_host && slot.role == Role::optimizer; };
  std::ranges::stable_sort(slots_, {}, [&](const Slot& slot) { return std::pair(on_host(slot), slot.role); });
  for (Slot& slot : slots_) {
    Bytes& end = on_host(slot) ? host_end_ : end_;
    offsets_[{slot.role, slot.name}] = slot.offset = end;
    end += padded_bytes(slot.type.bytes(), guarded);
    if (on_host(slot)) host_bytes_ += padded_bytes(slot.type.bytes(), guarded);
  }
}

}  // namespace snug
