#pragma once

#include <algorithm>
#include <map>
#include <span>

#include "snug/planner/search/lifetimes.h"

namespace snug::search {

/// The way to the host, in the tasks' unit of cost. It carries one copy in each direction at once.
struct Link {
  double cost_per_byte = 0;
  double duplex_share = 1;   // of its rate that each direction keeps while both run
  double drag_per_byte = 0;  // what a copy costs the tasks that it runs beside
  double drag_per_copy = 0;
  int64_t host_bytes = 0;  // the most that may wait there, besides the states
  double share_per_host_byte = 0;
  int64_t unpriced_host_bytes = 0;

  /// What choices go by: the cost, and a share more for each byte on the host past the unpriced ones.
  double price(double cost, int64_t bytes) const {
    return cost * (1 + share_per_host_byte * static_cast<double>(std::max<int64_t>(0, bytes - unpriced_host_bytes)));
  }
};

/// The times at which one direction of the link is taken.
class Bookings {
 public:
  /// Of a free stretch. Once the answer is known to be past `give_up`, it is any such time.
  double earliest_start(double from, double length, double give_up) const;
  double latest_start(double until, double length, double give_up) const;
  void book(double begin, double length);

 private:
  std::map<double, double> taken_;  // ends by beginnings; no two touch
};

struct Trip {
  Flight flight;
  int64_t bytes = 0;
};

/// Plays the copies of both directions against steps that begin at `starts` if nothing waits, and returns what the
/// waits and the drag add. Copies of one direction run in the order of their `first`, and then their `last`.
double added_cost(const Link& link, std::span<const double> starts, std::vector<Trip> outs, std::vector<Trip> backs);

}  // namespace snug::search
