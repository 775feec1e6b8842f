#pragma once

#include <deque>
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

/// Where the states lie, grouped by role: at the start of the arena, or on the host. Each has one place for all
/// variants of the model, with room for its largest size.
class Slots {
 public:
  /// All in the arena. Throws InputError if the variants are not of one network.
  Slots(std::span<const StepGraphs> variants, bool guarded);
  /// The same, in the same order, with those at these indexes on the host.
  Slots with_on_host(std::span<const size_t> indexes) const;

  size_t size() const { return offsets_.size(); }
  /// At its largest size.
  const State& operator[](size_t index) const { return *shared_->largest[index]; }
  /// All of them, at this variant's sizes and where they lie.
  std::vector<Slot> of_variant(size_t variant) const;
  /// Of a state that a graph of the variants uses.
  size_t index_of(const Graph& graph, int state) const { return shared_->indexes.at(&graph)[state]; }
  Bytes offset_of(const Graph& graph, int state) const { return offsets_[index_of(graph, state)]; }
  bool is_on_host(size_t index) const { return offsets_[index] >= kHostBase; }
  /// Where the programs' own buffers begin.
  Bytes end() const { return end_; }
  Bytes host_end() const { return host_end_; }
  /// Of the states there.
  Bytes host_bytes() const { return host_bytes_; }

 private:
  struct Shared {
    std::vector<const State*> largest;
    std::deque<State> merged;                             // those that no one declaration gives
    std::vector<StepGraphs> variants;                     // which own the states
    std::vector<std::vector<const State*>> declared;      // by variant and slot; null where it has none
    std::map<const Graph*, std::vector<size_t>> indexes;  // by state
  };

  void place(const std::vector<bool>& on_host);

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  std::vector<Bytes> offsets_;
  bool guarded_;
  Bytes end_ = 0;
  Bytes host_end_ = 0;
  Bytes host_bytes_ = 0;
};

}  // namespace snug
