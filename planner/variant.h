#pragma once

#include "snug/planner/lowering.h"
#include "snug/planner/search/ladder.h"

namespace snug {

/// What a variant's programs take beside the slots.
struct Needs {
  Bytes height = 0;
  size_t launches = 0;
  Bytes host_bytes = 0;
};

/// The programs for one of a model's input shapes at one size of piece. One of them has a ladder of orders; the others
/// run as their graphs list them.
class Variant {
 public:
  Variant(StepGraphs step, const Request& request);

  /// Names an op that the device cannot run at this size. Empty if there is none.
  std::string obstacle(const DeviceProfile& device) const;
  const Lowering& lowering(Phase phase) const { return *lowerings_[phase]; }
  const Lowering& searched() const { return lowering(searched_phase_); }

  void search(const Request& request);
  const std::vector<search::Rung>& ladder() const { return ladder_; }
  /// Packs a rung when it is first asked for.
  const Layout& layout(size_t rung, Phase phase);
  const Layout& layout(size_t rung) { return layout(rung, searched_phase_); }

  Needs needs(size_t rung) { return rung_needs(rung, layout(rung).packing.height); }
  /// With perfect packing, which spares packing the rungs that cannot fit.
  Needs unpacked_needs(size_t rung) const { return rung_needs(rung, ladder_[rung].peak_bytes); }
  /// The same for any order, with nothing on the host.
  Needs resident_needs(const search::Order& order) const;
  /// No order needs less.
  Needs least_needs() const;
  /// Of a whole step in which the searched program takes so long.
  double step_seconds(double piece_seconds, size_t pieces) const;

 private:
  Needs rung_needs(size_t rung, Bytes height) const;
  Needs with_other_programs(Needs needs) const;

  StepGraphs step_;
  Phase searched_phase_;
  ByPhase<std::optional<Lowering>> lowerings_;
  ByPhase<Layout> plain_layouts_;
  std::vector<search::Rung> ladder_;
  std::map<size_t, Layout> layouts_;  // by rung
};

}  // namespace snug
