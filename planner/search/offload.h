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
  Offloader(const Problem& problem, std::vector<Rung> ladder)
      : problem_(&problem), ladder_(std::move(ladder)), times_(ladder_.size()) {}

  const std::vector<Rung>& ladder() const { return ladder_; }
  /// The trade of memory against time with these states streamed: peaks strictly fall and costs never do. It depends on
  /// no budget. A link with no cost is no link, and leaves the ladder as it is.
  std::vector<Offloading> lower(const Streamed& streamed, const Link& link);
  std::vector<Absence> absences(const Streamed& streamed, const Link& link, const Offloading& offloading);

 private:
  class Walk;

  const IdleTimes& times(size_t rung);

  const Problem* problem_;
  std::vector<Rung> ladder_;
  std::vector<std::optional<IdleTimes>> times_;  // by rung, once needed
};

}  // namespace snug::search
