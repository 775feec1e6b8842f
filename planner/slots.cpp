#include "snug/planner/slots.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

using States = std::vector<const State*>;

bool is_weight(Role role) { return role == Role::parameter || role == Role::statistic; }

// The model's own come first: they carry the initial values, and even unused weights are saved.
void for_each_declaration(const StepGraphs& step, const std::function<void(const Graph&, int state)>& visit) {
  for (const Phase phase : {Phase::piece, Phase::evaluate}) {
    const Graph& graph = *step.graphs[phase];
    for (int state = 0; state < std::ssize(graph.states()); ++state) {
      if (is_weight(graph.states()[state].role)) visit(graph, state);
    }
  }
  // Gradients that ranks add up lie in the order in which they are finished, so that a bucket is one range.
  const Graph& piece = *step.graphs[Phase::piece];
  for (const Node& node : piece.nodes()) {
    if (step.ranks == 1 || !node.op->traits().writes_state) continue;
    for (const Value output : node.outputs) visit(piece, piece.info(output).state);
  }
  for (const auto& graph : step.graphs) {
    for (const int state : used_state_numbers(*graph)) visit(*graph, state);
  }
}

[[noreturn]] void refuse_shapes(const State& one, const State& other, const char* where) {
  reject("{}: it is {} in one {} of the model and {} in another", one.name, to_string(one.type.shape), where,
         to_string(other.type.shape));
}

// Only constants and the planner's own bookkeeping may be one variant's alone.
void check_pair(const States& one, const States& other, size_t one_number, size_t other_number) {
  bool same_inputs = true;
  std::map<std::pair<Role, std::string_view>, size_t> by_name;
  for (size_t i = 0; i < one.size(); ++i) {
    if (one[i]) by_name[{one[i]->role, one[i]->name}] = i;
  }
  for (const auto& [name, i] : by_name) {
    const State& state = *one[i];
    const State* twin = other[i];
    if (!twin) {
      if (state.role == Role::constant || state.role == Role::control || state.role == Role::pending_statistic)
        continue;
      reject("variant {} of the model {} '{}', and variant {} does not", one_number,
             state.role == Role::gradient ? "trains" : "uses", state.name, other_number);
    }
    if (is_weight(state.role) && state.type != twin->type) refuse_shapes(state, *twin, "variant");
    if (state.role == Role::input && state.type.shape != twin->type.shape) same_inputs = false;
  }
  if (same_inputs && other_number < one_number)
    reject("variants {} and {} of the model take inputs of the same shapes", other_number, one_number);
}

}  // namespace

Bytes padded_bytes(Bytes bytes, bool guarded) { return round_up(bytes, kAlignment) + (guarded ? kAlignment : 0); }

Slots::Slots(std::span<const StepGraphs> variants, bool guarded) : guarded_(guarded) {
  Shared& shared = *shared_;
  shared.variants.assign(variants.begin(), variants.end());
  std::map<Role, std::unordered_map<std::string_view, size_t>> numbers;  // in the order of declaration
  States firsts;
  std::vector<Shards> shards;
  for (const StepGraphs& step : variants) {
    States& own = shared.declared.emplace_back();
    for (const auto& graph : step.graphs) shared.indexes[graph.get()].resize(graph->states().size());
    for_each_declaration(step, [&](const Graph& graph, int index) {
      const State& state = graph.states()[index];
      const size_t number = numbers[state.role].try_emplace(state.name, firsts.size()).first->second;
      if (number == firsts.size()) firsts.push_back(&state);
      own.resize(firsts.size());
      shards.resize(firsts.size());
      if (!own[number]) own[number] = &state;
      if (own[number]->type != state.type) refuse_shapes(*own[number], state, "trace");
      if (state.shards.held > 0) shards[number] = state.shards;  // only the update knows how ranks divide a state
      shared.indexes[&graph][index] = number;
    });
  }

  std::vector<size_t> by_role(firsts.size());
  std::iota(by_role.begin(), by_role.end(), 0);
  std::ranges::stable_sort(by_role, {}, [&](size_t number) { return firsts[number]->role; });
  std::vector<size_t> index_of(firsts.size());
  for (const size_t number : by_role) {
    index_of[number] = shared.largest.size();
    const State* state = firsts[number];
    const TensorType* type = &state->type;
    for (const States& own : shared.declared) {
      if (number < own.size() && own[number] && own[number]->type.bytes() > type->bytes()) type = &own[number]->type;
    }
    if (type != &state->type || shards[number].held > 0) {
      State& merged = shared.merged.emplace_back(*state);
      merged.type = *type;
      merged.shards = shards[number];
      state = &merged;
    }
    shared.largest.push_back(state);
  }
  for (auto& [graph, indexes] : shared.indexes) {
    for (size_t& index : indexes) index = index_of[index];
  }
  for (States& own : shared.declared) {
    const States by_number = std::exchange(own, States(firsts.size()));
    for (size_t number = 0; number < by_number.size(); ++number) own[index_of[number]] = by_number[number];
  }
  for (size_t i = 0; i < variants.size(); ++i) {
    for (size_t j = 0; j < variants.size(); ++j) {
      if (i != j) check_pair(shared.declared[i], shared.declared[j], i + 1, j + 1);
    }
  }
  place(std::vector<bool>(firsts.size()));
}

Slots Slots::with_on_host(std::span<const size_t> indexes) const {
  std::vector<bool> on_host(offsets_.size());
  for (const size_t index : indexes) on_host[index] = true;
  Slots moved = *this;
  moved.place(on_host);
  return moved;
}

void Slots::place(const std::vector<bool>& on_host) {
  end_ = guarded_ ? kAlignment : 0;
  const Bytes host_begin = host_end_ = kHostBase + end_;
  offsets_.resize(on_host.size());
  for (size_t i = 0; i < on_host.size(); ++i) {
    Bytes& end = on_host[i] ? host_end_ : end_;
    offsets_[i] = end;
    end += padded_bytes((*this)[i].held_bytes(), guarded_);
  }
  host_bytes_ = host_end_ - host_begin;
}

std::vector<Slot> Slots::of_variant(size_t variant) const {
  std::vector<Slot> slots;
  slots.reserve(size());
  for (size_t i = 0; i < size(); ++i) {
    const State* own = shared_->declared[variant][i];
    slots.push_back({own ? *own : (*this)[i], offsets_[i]});
    slots.back().shards = (*this)[i].shards;
  }
  return slots;
}

}  // namespace snug
