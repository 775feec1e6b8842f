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
};

/// Weighs recomputing against waiting on the host. The problem must outlive it.
class Offloader {
 public:
  Offloader(const Problem& problem, std::vector<Rung> ladder) : problem_(&problem), ladder_(std::move(ladder)) {}

  const std::vector<Rung>& ladder() const { return ladder_; }
  /// The trade of memory against time with these states streamed: peaks strictly fall and prices never do. It depends
  /// on no budget. A link with no cost is no link, and leaves the ladder as it is. With nothing streamed, it starts
  /// with the ladder's first rung.
  std::vector<Offloading> lower(const Streamed& streamed, const Link& link);
  /// No call of `lower` so far has been held back by a host with this much room.
  int64_t ample_host_bytes() const { return ample_host_bytes_; }
  std::vector<Absence> absences(const Streamed& streamed, const Link& link, const Offloading& offloading);

 private:
  class Walk;

  /// Valid until the next call.
  const IdleTimes& times(size_t rung);

  const Problem* problem_;
  std::vector<Rung> ladder_;
  std::map<size_t, IdleTimes> times_;  // by rung, near the last that was asked for
  int64_t ample_host_bytes_ = 0;
};

}  // namespace snug::search
