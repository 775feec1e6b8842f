#pragma once

#include <optional>

#include "snug/planner/search/random.h"
#include "snug/planner/search/skyline.h"

namespace snug::search {

/// Depth-first search for a packing under a capacity, with restarts. Each choice fills one section of a valley in the
/// skyline, or closes it. Sections where the search has failed are filled first from then on.
class SkylineSearch {
 public:
  /// Each buffer must have a size and a lifetime.
  explicit SkylineSearch(std::span<const Buffer> buffers);

  /// Offsets, if it finds any within the work.
  std::optional<std::vector<int64_t>> fit(int64_t capacity, int64_t work);

  int64_t work() const { return skyline_.work(); }

 private:
  using Range = Skyline::Range;
  struct Valley {
    Range range;
    int64_t left_level = 0;
    int64_t right_level = 0;
    int64_t rim() const { return std::min(left_level, right_level); }
    Range with_sides() const { return {range.begin - 1, range.end + 1}; }
  };
  struct Choice {
    enum Kind { kBranch, kFill, kFail };
    Kind kind = kBranch;
    Valley valley;
    int section = -1;
    bool may_close = false;
    double urgency = 0;
  };

  void restart(int64_t capacity);
  bool solve(Range range);
  bool solve_part(Range part);
  bool branch(Range part, const Choice& choice);
  Choice choose(Range part);
  Choice survey(const Valley& valley);
  bool must_stop() const { return failures_left_ <= 0 || skyline_.work() >= deadline_; }
  bool can_lie_in(int buffer, Range valley) const;
  std::vector<int> candidates(const Choice& choice) const;
  bool fits_after_rise(Range part, Range changed);
  void blame(int section);

  Skyline skyline_;
  Random random_{1};
  Skyline::Ceiling ceiling_;
  int64_t deadline_ = 0;
  int64_t failures_left_ = 0;
  uint64_t restarts_ = 0;
  std::vector<double> blame_;       // by section
  std::vector<double> preference_;  // by buffer
  std::vector<int> cover_change_;
  Range conflict_;  // the sections whose state explains the last failure
  int64_t live_peak_ = 0;
};

}  // namespace snug::search
