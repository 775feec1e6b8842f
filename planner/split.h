#pragma once

#include "snug/planner/lowering.h"
#include "snug/planner/search/ladder.h"

namespace snug {

/// One way to split the batch, with its ladder of plans. Rungs are searched and packed only when asked for.
class Split {
 public:
  Split(const Request& request, int64_t piece_samples);
  Split(const Split&) = delete;
  Split& operator=(const Split&) = delete;

  const std::string& coupling() const { return step_.coupling; }
  /// Names an op that the device cannot run at this size. Empty if there is none.
  std::string obstacle() const;
  /// Of the graph's own order with perfect packing. It needs no search.
  Bytes plain_peak_bytes() const;
  /// No rung is faster, and none is smaller.
  double least_seconds() const;
  Bytes least_peak_bytes() const;

  bool is_searched() const { return !rungs_.empty(); }
  /// Rungs are numbered from the fastest.
  std::optional<size_t> fastest_within(Bytes budget);
  size_t smallest();
  Bytes peak_bytes(size_t rung);
  double seconds(size_t rung) { return rungs()[rung].seconds; }

  /// Fills in the step and all of the summary that does not concern other plans.
  PlanImpl make_plan(size_t rung);

 private:
  /// One of the search's orders, and where the optimizer's state lies.
  struct Rung {
    size_t order;
    const Slots* slots;
    double seconds;
  };

  const std::vector<Rung>& rungs();
  std::vector<search::Rung> search() const;
  const Layout& layout(size_t rung);
  /// With perfect packing, which spares packing the rungs that cannot fit.
  Bytes unpacked_peak_bytes(const Rung& rung) const;
  Bytes host_bytes(const Rung& rung) const;
  Bytes peak_bytes(const Rung& rung, Bytes searched_height) const;
  Bytes peak_bytes(const Slots& slots, Bytes searched_height, size_t searched_launches) const;
  double step_seconds(double piece_seconds) const;
  void describe(size_t rung, Phase fullest, PlanImpl& plan);
  const Layout& layout(size_t rung, Phase phase) {
    return phase == searched_phase_ ? layout(rung) : plain_layouts_[phase];
  }
  const Lowering& searched() const { return *lowerings_[searched_phase_]; }

  Request request_;
  int64_t piece_samples_;
  StepGraphs step_;
  Slots slots_;
  Slots slots_with_host_;
  Bytes fixed_overhead_bytes_;
  Phase searched_phase_;  // the other programs run as their graphs list them
  ByPhase<std::optional<Lowering>> lowerings_;
  ByPhase<Layout> plain_layouts_;
  std::vector<search::Rung> ladder_;
  std::map<size_t, Layout> layouts_;  // by order
  std::vector<Rung> rungs_;
};

}  // namespace snug
