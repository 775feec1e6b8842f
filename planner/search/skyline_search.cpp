#include "snug/planner/search/skyline_search.h"

#include <algorithm>

namespace snug::search {
namespace {

constexpr int kFailuresPerRestart = 100;
constexpr double kBlameRemembered = 0.95;
constexpr double kLowFirst = 20;  // how much more urgent a section is at the bottom than at the top

/// 1 1 2 1 1 2 4 ...: restart lengths that are within a logarithmic factor of the best fixed one.
int64_t luby(uint64_t index) {
  for (uint64_t size = 1;; size = 2 * size + 1) {
    if (index == size) return static_cast<int64_t>(size / 2 + 1);
    if (index < size) return luby(index - size / 2);
  }
}

}  // namespace

SkylineSearch::SkylineSearch(std::span<const Buffer> buffers)
    : skyline_(buffers),
      blame_(skyline_.sections(), 1),
      preference_(buffers.size()),
      cover_change_(skyline_.sections() + 1) {
  for (int section = 0; section < skyline_.sections(); ++section) {
    live_peak_ = std::max(live_peak_, skyline_.unplaced_bytes(section));
  }
}

std::optional<std::vector<int64_t>> SkylineSearch::fit(int64_t capacity, int64_t work) {
  if (capacity < live_peak_) return std::nullopt;
  deadline_ = skyline_.work() + work;
  while (skyline_.work() < deadline_) {
    restart(capacity);
    if (solve({0, skyline_.sections()})) {
      std::vector<int64_t> offsets(skyline_.buffers());
      for (int b = 0; b < skyline_.buffers(); ++b) offsets[skyline_.given_index(b)] = skyline_.offset(b);
      return offsets;
    }
    if (!must_stop() && ceiling_.withheld == 0) break;  // everything was tried
  }
  return std::nullopt;
}

void SkylineSearch::restart(int64_t capacity) {
  skyline_.undo(0);
  failures_left_ = kFailuresPerRestart * luby(++restarts_);
  const double slack_share = static_cast<double>(capacity - live_peak_) / std::max<int64_t>(1, capacity);
  ceiling_ = {capacity, random_.one_in(4) ? 0 : slack_share * random_.unit()};
  for (double& blame : blame_) blame = 1 + (blame - 1) * kBlameRemembered;
  const bool weigh_size = random_.one_in(4);
  const double noise = random_.one_in(2) ? 0.5 : 0.1;
  for (int buffer = 0; buffer < skyline_.buffers(); ++buffer) {
    const double length = skyline_.span(buffer).end - skyline_.span(buffer).begin;
    preference_[buffer] = (weigh_size ? length * length * skyline_.bytes(buffer) : length) * random_.factor(noise);
  }
  skyline_.add_work(8 * skyline_.buffers() + 100);
}

/// Parts that no unplaced buffer joins are independent, so a failure in one never reopens another.
bool SkylineSearch::solve(Range range) {
  std::vector<std::pair<double, Range>> parts;
  for (int section = range.begin; section < range.end; ++section) {
    if (skyline_.unplaced_bytes(section) == 0) continue;
    if (!skyline_.is_tied_to_previous(section)) parts.emplace_back(0, Range{section, section});
    parts.back().first = std::max(parts.back().first, blame_[section]);
    parts.back().second.end = section + 1;
  }
  skyline_.add_work(40 + range.end - range.begin);
  if (parts.size() > 1) {
    std::stable_sort(parts.begin(), parts.end(), [](const auto& a, const auto& b) { return a.first > b.first; });
  }
  return std::all_of(parts.begin(), parts.end(), [&](const auto& part) { return solve_part(part.second); });
}

/// On failure the caller undoes what is left behind.
bool SkylineSearch::solve_part(Range part) {
  if (must_stop()) return false;
  const Choice choice = choose(part);
  if (choice.kind == Choice::kFail) {
    conflict_ = choice.valley.with_sides();
    return false;
  }
  if (choice.kind == Choice::kBranch) return branch(part, choice);
  skyline_.raise(choice.valley.range, choice.valley.rim());
  if (fits_after_rise(part, choice.valley.range) && solve_part(part)) return true;
  if (conflict_.meets(choice.valley.range)) conflict_ = conflict_.joined(choice.valley.with_sides());
  return false;
}

/// A failure that rests only on sections which this choice left alone would recur, so it skips the other options.
bool SkylineSearch::branch(Range part, const Choice& choice) {
  const size_t mark = skyline_.mark();
  Range causes = choice.valley.with_sides();
  for (int buffer : candidates(choice)) {
    skyline_.place(buffer);
    if (fits_after_rise(part, skyline_.span(buffer)) && solve(part)) return true;
    skyline_.undo(mark);
    if (must_stop() || !conflict_.meets(skyline_.span(buffer))) return false;
    causes = causes.joined(conflict_);
  }
  if (choice.may_close) {
    const Range section{choice.section, choice.section + 1};
    skyline_.raise(section, skyline_.level(choice.section) + 1);
    if (solve_part(part)) return true;
    if (!conflict_.meets(section)) return false;
    causes = causes.joined(conflict_);
  }
  conflict_ = causes;
  return false;
}

SkylineSearch::Choice SkylineSearch::choose(Range part) {
  skyline_.add_work(part.end - part.begin);
  Choice choice;
  for (int begin = part.begin, end = begin; begin < part.end && choice.kind == Choice::kBranch; begin = end) {
    const int64_t level = skyline_.level(begin);
    while (end < part.end && skyline_.level(end) == level) ++end;
    const Valley valley{{begin, end},
                        begin == part.begin ? Skyline::kWall : skyline_.level(begin - 1),
                        end == part.end ? Skyline::kWall : skyline_.level(end)};
    if (valley.rim() < level) continue;
    const Choice offer = survey(valley);
    if (offer.kind != Choice::kBranch || offer.urgency > choice.urgency) choice = offer;
  }
  return choice;
}

SkylineSearch::Choice SkylineSearch::survey(const Valley& valley) {
  const Range range = valley.range;
  const int64_t floor = skyline_.floor(range.begin);
  const int64_t rim = valley.rim();
  const bool is_open = skyline_.level(range.begin) == 2 * floor;
  std::fill(cover_change_.begin() + range.begin, cover_change_.begin() + range.end + 1, 0);
  int64_t smallest = Skyline::kWall;
  bool has_candidate = false;
  for (int buffer = skyline_.first_from(range.begin); buffer < skyline_.first_from(range.end); ++buffer) {
    if (skyline_.is_placed(buffer) || skyline_.span(buffer).end > range.end) continue;
    smallest = std::min(smallest, skyline_.bytes(buffer));
    if (!is_open || !can_lie_in(buffer, range)) continue;
    has_candidate = true;
    ++cover_change_[skyline_.span(buffer).begin];
    --cover_change_[skyline_.span(buffer).end];
  }
  skyline_.add_work(20 +
                    3 * (skyline_.first_from(range.end) - skyline_.first_from(range.begin) + range.end - range.begin));
  if (!has_candidate) {
    // A gap that could hold a buffer is never needed: the packing with the buffer in it is found elsewhere.
    return {smallest <= rim / 2 - floor || rim == Skyline::kWall ? Choice::kFail : Choice::kFill, valley};
  }
  const int64_t least_waste = std::max<int64_t>(1, std::min(smallest, rim / 2 - floor));
  const int64_t room_if_closed = ceiling_.room_above(floor + least_waste);
  const double height_penalty = 1 + kLowFirst * floor / ceiling_.capacity;
  Choice choice;
  int cover = 0;
  for (int section = range.begin; section < range.end; ++section) {
    cover += cover_change_[section];
    const bool may_close = skyline_.unplaced_bytes(section) <= room_if_closed;
    if (cover == 0 && !may_close) {
      blame(section);
      return {Choice::kFail, valley};
    }
    if (cover == 0) continue;
    const double urgency = blame_[section] / (height_penalty * (cover + (may_close ? 1 : 0)));
    if (urgency > choice.urgency) choice = {Choice::kBranch, valley, section, may_close, urgency};
  }
  return choice;
}

/// Buffers of one span can trade places in a stack, so only the order by preference is tried.
bool SkylineSearch::can_lie_in(int buffer, Range valley) const {
  const Range span = skyline_.span(buffer);
  if (skyline_.is_placed(buffer) || span.end > valley.end) return false;
  const int below = skyline_.last_placed_from(span.begin);
  return below < 0 || skyline_.span(below) != span || preference_[below] >= preference_[buffer] ||
         skyline_.offset(below) + skyline_.bytes(below) != skyline_.floor(span.begin);
}

/// Best first. One that ends flush with the valley's side or rim leaves a simpler skyline.
std::vector<int> SkylineSearch::candidates(const Choice& choice) const {
  const Valley& valley = choice.valley;
  const auto merit = [&](int buffer) {
    const int64_t top_level = 2 * (skyline_.floor(choice.section) + skyline_.bytes(buffer));
    const auto side = [&](bool touches, int64_t level) { return !touches ? 1 : level == top_level ? 4 : 2; };
    return preference_[buffer] * side(skyline_.span(buffer).begin == valley.range.begin, valley.left_level) *
           side(skyline_.span(buffer).end == valley.range.end, valley.right_level);
  };
  std::vector<int> found;
  for (int b = skyline_.first_from(valley.range.begin); b < skyline_.first_from(choice.section + 1); ++b) {
    if (skyline_.span(b).end > choice.section && can_lie_in(b, valley.range)) found.push_back(b);
  }
  std::sort(found.begin(), found.end(), [&](int a, int b) { return std::pair(merit(a), a) > std::pair(merit(b), b); });
  return found;
}

bool SkylineSearch::fits_after_rise(Range part, Range changed) {
  const std::optional<Skyline::Overflow> overflow = skyline_.find_overflow(part, changed, ceiling_);
  if (!overflow) return true;
  blame(overflow->section);
  // What pushed the buffers up lies no further away than the nearest high section on each side.
  conflict_ = {overflow->section, overflow->section + 1};
  while (conflict_.begin > part.begin && skyline_.floor(conflict_.begin) < overflow->height) --conflict_.begin;
  while (conflict_.end < part.end && skyline_.floor(conflict_.end - 1) < overflow->height) ++conflict_.end;
  return false;
}

void SkylineSearch::blame(int section) {
  ++blame_[section];
  --failures_left_;
}

}  // namespace snug::search
