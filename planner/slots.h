#pragma once

#include <map>
#include <memory>
#include <span>

#include "snug/planner/passes/step_graphs.h"

namespace snug {

/// The room that a buffer takes: aligned, and in the checking mode followed by a guard.
Bytes padded_bytes(Bytes bytes, bool guarded);

/// Whether such a state is the batch or a result for it. On the host, kernels reach it in place.
constexpr bool is_data(Role role) {
  return role == Role::input || role == Role::piece_inbox || role == Role::batch_inbox || role == Role::output;
}

using StateKey = std::pair<Role, std::string>;

/// Where the states lie, grouped by role: at the start of the arena, or on the host. Each has one place for all
/// variants of the model, with room for its largest size.
class Slots {
 public:
  /// All in the arena. Throws InputError if the variants are not of one network.
  Slots(std::span<const StepGraphs> variants, bool guarded);
  /// The same, in the same order, with those at these indexes on the host.
  Slots with_on_host(std::span<const size_t> indexes) const;

  /// At their largest sizes.
  const std::vector<Slot>& all() const { return slots_; }
  /// All of them, at this variant's sizes.
  std::vector<Slot> of_variant(size_t variant) const;
  size_t index_of(const State& state) const { return shared_->indexes.at({state.role, state.name}); }
  Bytes offset_of(const State& state) const { return slots_[index_of(state)].offset; }
  /// Where the programs' own buffers begin.
  Bytes end() const { return end_; }
  Bytes host_end() const { return host_end_; }
  /// Of the states there.
  Bytes host_bytes() const { return host_bytes_; }

 private:
  struct Shared {
    std::vector<std::map<StateKey, State>> states;  // by variant
    std::map<StateKey, size_t> indexes;
  };

  void place(const std::vector<bool>& on_host);

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  std::vector<Slot> slots_;
  bool guarded_;
  Bytes end_ = 0;
  Bytes host_end_ = 0;
  Bytes host_bytes_ = 0;
};

}  // namespace snug
