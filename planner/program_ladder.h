#pragma once

#include <cmath>

#include "snug/planner/lowering.h"
#include "snug/planner/search/refine.h"

namespace snug {

/// Which searches add their rungs to the plain ones.
struct Closeness {
  bool tight = false;       // the one of the lowest budgets
  std::optional<int> band;  // the refining of one band of memory

  auto operator<=>(const Closeness&) const = default;
};

/// The ways to run one program, from the fastest to the smallest, for each placing of the states. All is worked out
/// when it is first asked for. The lowering and the slots must outlive it.
class ProgramLadder {
 public:
  /// Without `recompute`, it keeps the graph's own order.
  ProgramLadder(const Lowering& lowering, const Request& request, bool recompute);

  /// Searches for the orders, which `frontier` would otherwise do.
  void search() { offloader(); }
  /// The indexes of the rungs that no other beats, by rising price. The plain ones are 0, 1, 2 and so on, and the last
  /// of those may be only easier to pack than the one before.
  const std::vector<size_t>& frontier(const Slots& slots, Closeness closeness = {});
  /// Of the rungs that `tight` adds.
  double least_tight_cost() { return recompute_ ? offloader().tight_start().cost : INFINITY; }
  bool refines() const { return recompute_ && search::is_worth_refining(lowering_->problem()); }
  /// Of the rungs that the band adds within this height. It does not rise with the height.
  double least_refined_cost(const Slots& slots, int band, Bytes height);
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
    std::vector<search::Offloading> rungs;  // the plain ones, and then those of the closer searches
    std::map<Closeness, std::vector<size_t>> frontiers;
    std::map<size_t, search::Packing> packings;  // by rung
  };

  Placing& placing(const Slots& slots);
  /// Another placing whose search has given what this one's would, or null.
  const Placing* twin(const Placing& placing, Closeness closeness);
  std::vector<search::Offloading> rungs_on(const Slots& slots, Closeness closeness);
  std::vector<search::Offloading> search_plainly(const Placing& placing);
  std::vector<search::Offloading> search_tightly(const Slots& slots);
  std::vector<search::Offloading> refine(const Slots& slots, int band);
  std::vector<search::Offloading> starts_for(const Slots& slots, int band);
  Layout lay_out(const Slots& slots, size_t index);
  const search::Rung& first();
  search::Offloader& offloader();

  const Lowering* lowering_;
  search::Link link_;
  bool recompute_;
  uint64_t seed_;
  std::optional<search::Rung> first_;
  std::optional<search::Offloader> offloader_;
  std::pair<const Slots*, size_t> laid_out_;
  Layout layout_;  // of that rung
  std::map<const Slots*, Placing> placings_;
};

}  // namespace snug
