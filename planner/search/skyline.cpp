#include "snug/planner/search/skyline.h"

#include <algorithm>
#include <numeric>

namespace snug::search {
namespace {

/// One step in each largest set of buffers that live together: a beginning that an end follows.
std::vector<int> fullest_steps(std::span<const Buffer> buffers) {
  std::vector<std::pair<int, bool>> events;
  for (const Buffer& buffer : buffers) {
    events.emplace_back(buffer.begin, true);
    events.emplace_back(buffer.end, false);
  }
  std::sort(events.begin(), events.end());
  std::vector<int> steps;
  for (size_t i = 1; i < events.size(); ++i) {
    if (events[i - 1].second && !events[i].second) steps.push_back(events[i - 1].first);
  }
  return steps;
}

}  // namespace

Skyline::Skyline(std::span<const Buffer> buffers)
    : given_index_(buffers.size()), offset_(buffers.size(), -1), lowest_(buffers.size()) {
  const std::vector<int> steps = fullest_steps(buffers);
  const auto section_from = [&](int step) {
    return static_cast<int>(std::lower_bound(steps.begin(), steps.end(), step) - steps.begin());
  };
  level_.resize(steps.size());
  unplaced_bytes_.resize(steps.size());
  ties_.resize(steps.size());
  last_placed_.resize(steps.size(), -1);
  load_.resize(steps.size() + 1);
  first_from_.resize(steps.size() + 1);
  std::iota(given_index_.begin(), given_index_.end(), 0);
  std::stable_sort(given_index_.begin(), given_index_.end(),
                   [&](int a, int b) { return buffers[a].begin < buffers[b].begin; });
  for (int index : given_index_) {
    const Range range{section_from(buffers[index].begin), section_from(buffers[index].end)};
    span_.push_back(range);
    bytes_.push_back(buffers[index].bytes);
    ++first_from_[range.begin + 1];
    for (int section = range.begin; section < range.end; ++section) {
      unplaced_bytes_[section] += buffers[index].bytes;
      if (section > range.begin) ++ties_[section];
    }
  }
  std::partial_sum(first_from_.begin(), first_from_.end(), first_from_.begin());
}

void Skyline::place(int buffer) {
  const Range range = span_[buffer];
  set(offset_[buffer], floor(range.begin));
  set(last_placed_[range.begin], buffer);
  for (int section = range.begin; section < range.end; ++section) {
    set(unplaced_bytes_[section], unplaced_bytes_[section] - bytes_[buffer]);
    if (section > range.begin) set(ties_[section], ties_[section] - 1);
  }
  raise(range, 2 * (offset_[buffer] + bytes_[buffer]));
}

void Skyline::raise(Range range, int64_t level) {
  for (int section = range.begin; section < range.end; ++section) set(level_[section], level);
}

/// In each section, the buffers that cannot start below some height must all fit above it.
std::optional<Skyline::Overflow> Skyline::find_overflow(Range part, Range changed, const Ceiling& ceiling) {
  const int64_t new_floor = floor(changed.begin);
  const int first = first_from(part.begin);
  int64_t lifted_from = new_floor;
  Range affected{changed.end, changed.begin};
  for (int buffer = first; buffer < first_from(changed.end); ++buffer) {
    if (span_[buffer].end <= changed.begin || is_placed(buffer) || lowest_[buffer] >= new_floor) continue;
    lifted_from = std::min(lifted_from, lowest_[buffer]);
    set(lowest_[buffer], new_floor);
    affected = affected.joined(span_[buffer]);
  }
  work_ += first_from(changed.end) - first;
  if (lifted_from == new_floor) return std::nullopt;

  std::fill(load_.begin() + part.begin, load_.begin() + affected.end + 1, 0);
  overtaken_.clear();
  for (int buffer = first; buffer < first_from(affected.end); ++buffer) {
    if (is_placed(buffer) || lowest_[buffer] <= lifted_from || span_[buffer].end <= affected.begin) continue;
    if (lowest_[buffer] < new_floor) {
      overtaken_.push_back(buffer);
      continue;
    }
    load_[std::max(span_[buffer].begin, affected.begin)] += bytes_[buffer];
    load_[std::min(span_[buffer].end, affected.end)] -= bytes_[buffer];
  }
  work_ += 2 * (first_from(affected.end) - first) + affected.end - part.begin + 10 * std::ssize(overtaken_);
  std::partial_sum(load_.begin() + affected.begin, load_.begin() + affected.end, load_.begin() + affected.begin);
  const auto fullest = std::max_element(load_.begin() + affected.begin, load_.begin() + affected.end);
  if (*fullest > ceiling.room_above(new_floor)) return Overflow{static_cast<int>(fullest - load_.begin()), new_floor};
  return stack_overtaken(affected, ceiling);
}

/// Adds them to the load, highest first, which checks each of the heights between.
std::optional<Skyline::Overflow> Skyline::stack_overtaken(Range affected, const Ceiling& ceiling) {
  std::sort(overtaken_.begin(), overtaken_.end(),
            [&](int a, int b) { return std::pair(lowest_[a], a) > std::pair(lowest_[b], b); });
  for (int buffer : overtaken_) {
    const int64_t room = ceiling.room_above(lowest_[buffer]);
    const Range range{std::max(affected.begin, span_[buffer].begin), std::min(affected.end, span_[buffer].end)};
    work_ += range.end - range.begin;
    for (int section = range.begin; section < range.end; ++section) {
      load_[section] += bytes_[buffer];
      if (load_[section] > room) return Overflow{section, lowest_[buffer]};
    }
  }
  return std::nullopt;
}

void Skyline::undo(size_t mark) {
  work_ += 2 * static_cast<int64_t>(trail_.size() - mark);
  for (; trail_.size() > mark; trail_.pop_back()) *trail_.back().first = trail_.back().second;
}

}  // namespace snug::search
