#include "snug/planner/slots.h"

#include <algorithm>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

using States = std::map<StateKey, State>;

bool is_weight(Role role) { return role == Role::parameter || role == Role::statistic; }

// The model's own come first: they carry the initial values, and even unused weights are saved.
std::vector<State> declarations(const StepGraphs& step) {
  std::vector<State> states;
  for (const Phase phase : {Phase::piece, Phase::evaluate}) {
    std::ranges::copy_if(step.graphs[phase]->states(), std::back_inserter(states), is_weight, &State::role);
  }
  // Gradients that ranks add up lie in the order in which they are finished, so that a bucket is one range.
  const Graph& piece = *step.graphs[Phase::piece];
  for (const Node& node : piece.nodes()) {
    if (step.ranks == 1 || !node.op->traits().writes_state) continue;
    for (const Value output : node.outputs) states.push_back(piece.states()[piece.info(output).state]);
  }
  for (const auto& graph : step.graphs) std::ranges::copy(used_states(*graph), std::back_inserter(states));
  return states;
}

[[noreturn]] void refuse_shapes(const State& one, const State& other, const char* where) {
  reject("{}: it is {} in one {} of the model and {} in another", one.name, to_string(one.type.shape), where,
         to_string(other.type.shape));
}

// Only constants and the planner's own bookkeeping may be one variant's alone.
void check_pair(const States& one, const States& other, size_t one_number, size_t other_number) {
  bool same_inputs = true;
  for (const auto& [key, state] : one) {
    const auto twin = other.find(key);
    if (twin == other.end()) {
      if (state.role == Role::constant || state.role == Role::control || state.role == Role::pending_statistic)
        continue;
      reject("variant {} of the model {} '{}', and variant {} does not", one_number,
             state.role == Role::gradient ? "trains" : "uses", state.name, other_number);
    }
    if (is_weight(state.role) && state.type != twin->second.type) refuse_shapes(state, twin->second, "variant");
    if (state.role == Role::input && state.type.shape != twin->second.type.shape) same_inputs = false;
  }
  if (same_inputs && other_number < one_number)
    reject("variants {} and {} of the model take inputs of the same shapes", other_number, one_number);
}

}  // namespace

Bytes padded_bytes(Bytes bytes, bool guarded) { return round_up(bytes, kAlignment) + (guarded ? kAlignment : 0); }

Slots::Slots(std::span<const StepGraphs> variants, bool guarded) : guarded_(guarded) {
  std::vector<States>& states = shared_->states;
  std::map<StateKey, size_t>& places = shared_->indexes;
  for (const StepGraphs& step : variants) {
    States& own = states.emplace_back();
    for (const State& state : declarations(step)) {
      const auto [known, fresh] = own.try_emplace({state.role, state.name}, state);
      if (known->second.type != state.type) refuse_shapes(known->second, state, "trace");
      // Only the update knows how ranks divide a state.
      if (!fresh && state.shards.held > 0) slots_[places.at(known->first)].shards = known->second.shards = state.shards;
      if (!fresh) continue;
      const auto [place, first] = places.try_emplace(known->first, slots_.size());
      if (first) slots_.push_back({state});
      TensorType& largest = slots_[place->second].type;
      if (state.type.bytes() > largest.bytes()) largest = state.type;
    }
  }
  for (size_t i = 0; i < states.size(); ++i) {
    for (size_t j = 0; j < states.size(); ++j) {
      if (i != j) check_pair(states[i], states[j], i + 1, j + 1);
    }
  }

  std::ranges::stable_sort(slots_, {}, &Slot::role);
  for (size_t i = 0; i < slots_.size(); ++i) places[{slots_[i].role, slots_[i].name}] = i;
  place(std::vector<bool>(slots_.size()));
}

Slots Slots::with_on_host(std::span<const size_t> indexes) const {
  std::vector<bool> on_host(slots_.size());
  for (const size_t index : indexes) on_host[index] = true;
  Slots moved = *this;
  moved.place(on_host);
  return moved;
}

void Slots::place(const std::vector<bool>& on_host) {
  end_ = guarded_ ? kAlignment : 0;
  const Bytes host_begin = host_end_ = kHostBase + end_;
  for (size_t i = 0; i < slots_.size(); ++i) {
    Bytes& end = on_host[i] ? host_end_ : end_;
    slots_[i].offset = end;
    end += padded_bytes(slots_[i].held_bytes(), guarded_);
  }
  host_bytes_ = host_end_ - host_begin;
}

std::vector<Slot> Slots::of_variant(size_t variant) const {
  std::vector<Slot> slots = slots_;
  for (Slot& slot : slots) {
    const auto own = shared_->states[variant].find({slot.role, slot.name});
    if (own != shared_->states[variant].end()) slot = {own->second, slot.offset};
  }
  return slots;
}

}  // namespace snug
