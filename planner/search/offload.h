#pragma once

#include "snug/planner/search/absences.h"
#include "snug/planner/search/ladder.h"

namespace snug::search {

/// A rung of the ladder, kept under a cap by absences. They are chosen again when it is used, as lists of them are
/// long.
struct Offloading {
  size_t rung = 0;
  int64_t cap = INT64_MAX;
  Pace pace = Pace::queued;
  int64_t peak_bytes = 0;
  int64_t host_bytes = 0;
  int64_t copies = 0;
  double cost = 0;

  bool operator==(const Offloading&) const = default;
};

/// Those that no other beats on both memory and price, by rising price.
std::vector<Offloading> undominated(std::vector<Offloading> found, const Link& link);

/// Weighs recomputing against waiting on the host. The problem must outlive it.
class Offloader {
 public:
  Offloader(const Problem& problem, std::vector<Rung> ladder)
      : problem_(&problem),
        ladder_(std::move(ladder)),
        plain_rungs_(ladder_.size()),
        tight_start_(search::tight_start(ladder_)) {}

  const std::vector<Rung>& ladder() const { return ladder_; }
  /// The trade of memory against time with these states streamed: peaks strictly fall and prices never do. It depends
  /// on no budget. A link with no cost is no link, and leaves the ladder as it is. With nothing streamed, it starts
  /// with the ladder's first rung.
  std::vector<Offloading> lower(const Streamed& streamed, const Link& link);
  /// A plan that is full at many places at once packs badly. This one is as low, but leaves room wherever it can.
  Offloading with_room(const Streamed& streamed, const Link& link, const Offloading& lowest);
  /// Nothing that `lower_tightly` gives costs less, so a budget that has something cheaper can do without it.
  const Rung& tight_start() const { return tight_start_; }
  /// Appends what one search has found from there.
  void add_tight_rungs(std::vector<TightRung> rungs);
  bool has_tight_rungs() const { return !tight_searches_.empty(); }
  /// More of the same as `lower` for the lowest budgets, from those rungs.
  std::vector<Offloading> lower_tightly(const Streamed& streamed, const Link& link);
  /// Appends the order to the ladder, and returns the offloading as one of that rung.
  Offloading adopt(Order order, Offloading offloading);
  /// No call of these so far has been held back by a host with this much room.
  int64_t ample_host_bytes() const { return ample_host_bytes_; }
  void note_wanted_host_bytes(int64_t bytes) { ample_host_bytes_ = std::max(ample_host_bytes_, bytes); }
  std::vector<Absence> absences(const Streamed& streamed, const Link& link, const Offloading& offloading);

 private:
  class Walk;
  struct TightSearch {
    size_t first = 0;
    std::vector<int64_t> caps;  // of the rungs from that one on
  };

  Offloading try_cap(const Streamed& streamed, const Link& link, size_t rung, int64_t cap, Pace pace);
  /// Valid until the next call.
  const IdleTimes& times(size_t rung);

  const Problem* problem_;
  std::vector<Rung> ladder_;
  size_t plain_rungs_;
  Rung tight_start_;
  std::vector<TightSearch> tight_searches_;
  std::map<size_t, IdleTimes> times_;  // by rung, near the last that was asked for
  int64_t ample_host_bytes_ = 0;
};

}  // namespace snug::search
