#pragma once

#include "snug/planner/lowering.h"
#include "snug/planner/search/offload.h"

namespace snug {

/// The ways to run one program, from the fastest to the smallest, for each placing of the states. All is worked out
/// when it is first asked for. The lowering and the slots must outlive it.
class ProgramLadder {
 public:
  /// Without `recompute`, it keeps the graph's own order.
  ProgramLadder(const Lowering& lowering, const Request& request, bool recompute);

  const std::vector<search::Offloading>& rungs(const Slots& slots) { return placing(slots).rungs; }
  const search::Order& order(const search::Offloading& rung) const { return offloader_.ladder()[rung.rung].order; }
  const Layout& layout(const Slots& slots, size_t rung);

 private:
  struct Placing {
    search::Streamed streamed;
    search::Link link;
    std::vector<search::Offloading> rungs;
    std::map<size_t, Layout> layouts;  // by rung
  };

  Placing& placing(const Slots& slots);

  const Lowering* lowering_;
  search::Link link_;
  search::Offloader offloader_;
  std::map<const Slots*, Placing> placings_;
};

}  // namespace snug
