#pragma once

#include "snug/planner/search/problem.h"

namespace snug::search {

struct Rung {
  Order order;
  int64_t peak_bytes = 0;  // as `trace_lifetimes` counts it
  double cost = 0;
};

double cost_of(const Problem& problem, const Order& order);
Rung rung_of(const Problem& problem, Order order);

/// The order of least memory found that repeats nothing.
Rung find_first_rung(const Problem& problem, uint64_t seed = 1);

/// The trade of memory against time: peaks strictly fall and costs never do. It starts with `first`, and the last is
/// the least memory found. It depends on no budget, so a larger budget can never get a slower order.
std::vector<Rung> build_ladder(const Problem& problem, const Rung& first, uint64_t seed = 1);
std::vector<Rung> build_ladder(const Problem& problem);

/// An order that was searched with copies to the host as a kind of repeat. Its peak and cost are without those.
struct TightRung : Rung {
  int64_t peak_with_copies = 0;
};

/// The rung from which on chance matters most, and each byte costs most.
const Rung& tight_start(const std::vector<Rung>& ladder);

/// Searches again from `start` down, and more closely. The ladder's lowest rungs are full at many places at once, which
/// offloading can hardly help, so here a tensor may also be fetched from the host, unless `cost_per_byte` is 0. The
/// peaks with copies fall.
std::vector<TightRung> find_tight_rungs(const Problem& problem, const Rung& start, double cost_per_byte,
                                        uint64_t seed = 1);

/// Early choices settle what such a search ends with, so this many are run from different seeds. A large graph has used
/// up its time, and gets none.
int tight_searches_for(const Problem& problem);

/// A `parts`-th below `peak`, or more where that would be nothing beside the memory that the runs themselves take.
int64_t step_below(const Problem& problem, int64_t peak, int64_t parts);

}  // namespace snug::search
