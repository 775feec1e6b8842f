#pragma once

#include <cmath>

#include "snug/planner/lowering.h"
#include "snug/planner/search/offload.h"

namespace snug {

/// The ways to run one program, from the fastest to the smallest, for each placing of the states. All is worked out
/// when it is first asked for. The lowering and the slots must outlive it.
class ProgramLadder {
 public:
  /// Without `recompute`, it keeps the graph's own order.
  ProgramLadder(const Lowering& lowering, const Request& request, bool recompute);

  /// Searches for the orders, which `frontier` would otherwise do.
  void search() { offloader(); }
  /// The indexes of the rungs that no other beats, by rising price. Unless `tight` they are 0, 1, 2 and so on, and the
  /// last may be only easier to pack than the one before. `tight` adds a closer search of the lowest budgets.
  std::vector<size_t> frontier(const Slots& slots, bool tight);
  /// Of the rungs that `tight` adds.
  double least_tight_cost() { return recompute_ ? offloader().least_tight_cost() : INFINITY; }
  /// The first needs little search, unless states are streamed.
  search::Offloading rung(const Slots& slots, size_t index);
  const search::Order& order(const search::Offloading& rung);
  /// Of the rung when it is packed.
  Bytes height(const Slots& slots, size_t index);
  /// Valid until another is asked for.
  const Layout& layout(const Slots& slots, size_t index);

 private:
  struct Placing {
    search::Streamed streamed;
    bool streams = false;
    search::Link link;
    std::vector<search::Offloading> rungs;  // the plain ones, and then those of the closer search
    size_t plain_rungs = 0;
    std::vector<size_t> tight_frontier;
    std::map<size_t, search::Packing> packings;  // by rung
  };

  Placing& placing(const Slots& slots);
  /// With its plain rungs.
  Placing& searched(const Slots& slots);
  Layout lay_out(const Slots& slots, size_t index);
  const search::Rung& first();
  search::Offloader& offloader();

  const Lowering* lowering_;
  search::Link link_;
  bool recompute_;
  uint64_t seed_;
  std::optional<search::Rung> first_;
  std::optional<search::Offloader> offloader_;
  std::pair<const Slots*, size_t> laid_out_{};
  Layout layout_;  // of that rung
  std::map<const Slots*, Placing> placings_;
};

}  // namespace snug
