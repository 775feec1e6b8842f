#pragma once

#include <deque>

#include "snug/planner/program_ladder.h"

namespace snug {

/// What a variant's programs take beside the slots.
struct Needs {
  Bytes height = 0;
  size_t launches = 0;
  Bytes host_bytes = 0;

  /// Programs take turns in one arena and one pinned region, but each has its own launches.
  Needs with(const Needs& other) const {
    return {std::max(height, other.height), launches + other.launches, std::max(host_bytes, other.host_bytes)};
  }
};

/// The programs for one of a model's input shapes at one size of piece. The one that takes the time is searched.
/// Evaluation beside it sends to the host what it must to need no more, and the others run as their graphs list them.
/// It must stay where it is.
class Variant {
 public:
  /// No order needs less, and none is faster, in the searched program's copies alone or in its ops.
  struct Bounds {
    Needs needs;
    double piece_seconds = 0;
  };

  Variant(StepGraphs step, const Request& request);
  Variant(const Variant&) = delete;
  Variant& operator=(const Variant&) = delete;

  /// Names an op that the device cannot run at this size. Empty if there is none.
  std::string obstacle(const DeviceProfile& device) const;
  const Lowering& lowering(Phase phase) const { return *lowerings_[phase]; }
  const Lowering& searched() const { return lowering(searched_phase_); }

  ProgramLadder& ladder() { return *ladder_; }
  /// Valid until that of another rung is asked for.
  const Layout& layout(const Slots& slots, size_t rung, Phase phase);
  const Layout& layout(const Slots& slots, size_t rung) { return layout(slots, rung, searched_phase_); }

  /// Unless `packed`, with perfect packing, which spares packing the rungs that cannot fit.
  Needs needs(const Slots& slots, size_t rung, bool packed);
  /// With perfect packing for any order, and nothing on the host.
  Needs resident_needs(const search::Order& order) const;
  Bounds bounds(const Slots& slots, const DeviceProfile& device) const;
  /// Of a whole step in which the searched program takes so long.
  double step_seconds(double piece_seconds, size_t pieces) const;
  /// What a step gains in time as kernels reach for states on the host.
  double host_seconds(const Slots& slots, size_t pieces, const DeviceProfile& device) const;

 private:
  Needs plain_needs() const;
  /// The fastest that is no higher, or else the lowest.
  size_t evaluation_rung(const Slots& slots, Bytes height, bool packed);

  StepGraphs step_;
  Phase searched_phase_;
  ByPhase<std::optional<Lowering>> lowerings_;
  ByPhase<Layout> plain_layouts_;  // empty for the two that may stream
  std::optional<ProgramLadder> ladder_;
  std::optional<ProgramLadder> evaluation_;  // where that is not the searched program
};

using Variants = std::deque<Variant>;

}  // namespace snug
