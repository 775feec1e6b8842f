#pragma once

#include "snug/planner/search/offload.h"

namespace snug::search {

/// Memory is cut into bands, six to each doubling, so that a budget needs only those near it refined.
int64_t band_floor(int band);
int band_of(int64_t bytes);

/// In a large graph, the work that can be spared would price too few orders.
bool is_worth_refining(const Problem& problem);

/// An order, and how it is kept under a cap. The offloading's `rung` has no meaning here.
struct Priced {
  Order order;
  Offloading offloading;
};

struct RefineOptions {
  int64_t low = 0;  // of the caps
  int64_t high = 0;
  std::function<double(int64_t peak_bytes)> least_cost = [](int64_t) { return 0; };  // of the results
  uint64_t seed = 1;
};

struct Refined {
  std::vector<Priced> found;  // none that a start or another beats on both memory and price
  int64_t wanted_host_bytes = 0;
};

/// Random walks from the `starts` that price each order with its copies and waits, which the ladder's search cannot
/// see.
Refined refine(const Problem& problem, const Streamed& streamed, const Link& link, std::span<const Priced> starts,
               const RefineOptions& options);

}  // namespace snug::search
