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

  /// Searches for all the orders, which `rungs` would otherwise do.
  void search() { offloader(); }
  const std::vector<search::Offloading>& rungs(const Slots& slots);
  /// The first needs little search, unless states are streamed.
  search::Offloading rung(const Slots& slots, size_t index);
  const search::Order& order(const search::Offloading& rung);
  const Layout& layout(const Slots& slots, size_t index);

 private:
  struct Placing {
    search::Streamed streamed;
    bool streams = false;
    search::Link link;
    std::vector<search::Offloading> rungs;
    std::map<size_t, Layout> layouts;  // by rung
  };

  Placing& placing(const Slots& slots);
  const search::Rung& first();
  search::Offloader& offloader();

  const Lowering* lowering_;
  search::Link link_;
  bool recompute_;
  uint64_t seed_;
  std::optional<search::Rung> first_;
  std::optional<search::Offloader> offloader_;
  std::map<const Slots*, std::shared_ptr<Placing>> placings_;  // which differ only if this program can tell
};

}  // namespace snug
