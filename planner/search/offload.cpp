#include "snug/planner/search/offload.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace snug::search {
namespace {

/// A short order has few plans to tell apart, and in a long one each try is slow.
int64_t caps_per_peak(size_t steps) {
  if (steps < 2000) return std::clamp<int64_t>(static_cast<int64_t>(steps) / 8, 16, 50);
  return std::clamp<int64_t>(std::llround(2200 / std::sqrt(steps)), 8, 20);
}

}  // namespace

/// Lowers a cap step by step, and looks for each cap's best rung near the last one's.
class Offloader::Walk {
 public:
  /// Over the rungs from `first` up to `end`.
  Walk(Offloader& offloader, const Streamed& streamed, const Link& link, size_t first, size_t end)
      : offloader_(offloader),
        ladder_(offloader.ladder_),
        streamed_(streamed),
        link_(link),
        first_(static_cast<int64_t>(first)),
        last_(static_cast<int64_t>(end) - 1) {}

  /// Also tries each rung at its entry in `own_caps`, if there are any.
  std::vector<Offloading> run(std::span<const int64_t> own_caps = {}) {
    const bool streams = std::ranges::any_of(streamed_, [](int64_t bytes) { return bytes > 0; });
    for (size_t rung = first_; std::cmp_less_equal(rung, last_) && !streams; ++rung)
      found_.push_back({.rung = rung, .peak_bytes = ladder_[rung].peak_bytes, .cost = ladder_[rung].cost});
    if (link_.cost_per_byte <= 0 || last_ < first_) return found_;
    Offloading best = best_pace(first_, INT64_MAX);
    for (int64_t cap = best.peak_bytes; best.peak_bytes <= cap && cap > 0;) {
      cap = step_below(*offloader_.problem_, std::min(cap, best.peak_bytes), caps_per_peak(ladder_[0].order.size()));
      best = best_near(best.rung, cap);
    }
    for (size_t i = 0; i < own_caps.size(); ++i) best_pace(first_ + i, own_caps[i]);
    return found_;
  }

 private:
  /// The nearer to the cap if either is over it, and else the cheaper.
  bool is_better_for(int64_t cap, const Offloading& one, const Offloading& other) const {
    const auto rank = [&](const Offloading& o) {
      return std::pair(std::max(o.peak_bytes, cap), link_.price(o.cost, o.host_bytes));
    };
    return rank(one) < rank(other);
  }

  Offloading best_near(size_t start, int64_t cap) {
    std::vector<bool> tried(ladder_.size());
    tried[start] = true;
    Offloading best = best_pace(start, cap);
    const auto improves = [&](int64_t rung) {
      rung = std::clamp(rung, first_, last_);
      if (tried[rung] ||
          (best.peak_bytes <= cap && link_.price(ladder_[rung].cost, 0) >= link_.price(best.cost, best.host_bytes)))
        return false;
      tried[rung] = true;
      const Offloading other = best_pace(rung, cap);
      if (!is_better_for(cap, other, best)) return false;
      best = other;
      return true;
    };
    for (const int64_t stride : {9, 3, 1}) {
      while (improves(static_cast<int64_t>(best.rung) + stride) || improves(static_cast<int64_t>(best.rung) - stride)) {
      }
    }
    // Before it gives up, as the host's limit or the small tensors may favour any rung.
    for (int64_t rung = last_; best.peak_bytes > cap && rung >= first_; rung -= 1 + (last_ + 1 - first_) / 8)
      improves(rung);
    return best;
  }

  Offloading best_pace(size_t rung, int64_t cap) {
    constexpr double kHidden = 1.02;
    const auto [floor, fresh] = floors_.try_emplace(rung);
    if (fresh) floor->second = least_peak(offloader_.times(rung), streamed_);
    cap = std::max(cap, floor->second);
    std::optional<Offloading> best;
    for (const Pace pace : {Pace::queued, Pace::unqueued, Pace::sparing}) {
      if (pace == Pace::sparing && first_ == 0) break;  // its plans are full throughout, and pack badly
      const Offloading& one = found_.emplace_back(offloader_.try_cap(streamed_, link_, rung, cap, pace));
      if (!best || is_better_for(cap, one, *best)) best = one;
      if (best->cost <= kHidden * ladder_[rung].cost) break;
    }
    return *best;
  }

  Offloader& offloader_;
  const std::vector<Rung>& ladder_;
  const Streamed& streamed_;
  Link link_;
  int64_t first_;
  int64_t last_;
  std::map<size_t, int64_t> floors_;  // by rung
  std::vector<Offloading> found_;
};

std::vector<Offloading> undominated(std::vector<Offloading> found, const Link& link) {
  std::ranges::stable_sort(found, {}, [&](const Offloading& one) { return link.price(one.cost, one.host_bytes); });
  int64_t least = INT64_MAX;
  std::erase_if(found, [&](const Offloading& one) {
    return one.peak_bytes >= std::exchange(least, std::min(least, one.peak_bytes));
  });
  return found;
}

std::vector<Offloading> Offloader::lower(const Streamed& streamed, const Link& link) {
  return undominated(Walk(*this, streamed, link, 0, plain_rungs_).run(), link);
}

Offloading Offloader::with_room(const Streamed& streamed, const Link& link, const Offloading& lowest) {
  return try_cap(streamed, link, lowest.rung, lowest.peak_bytes / 4 * 3, Pace::roomy);
}

void Offloader::add_tight_rungs(std::vector<TightRung> rungs) {
  TightSearch& search = tight_searches_.emplace_back();
  search.first = ladder_.size();
  for (TightRung& rung : rungs) {
    search.caps.push_back(rung.peak_with_copies);
    ladder_.push_back(std::move(rung));
  }
}

std::vector<Offloading> Offloader::lower_tightly(const Streamed& streamed, const Link& link) {
  std::vector<Offloading> found;
  for (const auto& [first, caps] : tight_searches_)
    std::ranges::copy(Walk(*this, streamed, link, first, first + caps.size()).run(caps), std::back_inserter(found));
  std::erase_if(found, [&](const Offloading& one) { return one.cost < tight_start_.cost; });
  return undominated(std::move(found), link);
}

Offloading Offloader::adopt(Order order, Offloading offloading) {
  offloading.rung = ladder_.size();
  ladder_.push_back(rung_of(*problem_, std::move(order)));
  return offloading;
}

std::vector<Absence> Offloader::absences(const Streamed& streamed, const Link& link, const Offloading& offloading) {
  return choose_absences(times(offloading.rung), streamed, link, offloading.cap, offloading.pace).list;
}

Offloading Offloader::try_cap(const Streamed& streamed, const Link& link, size_t rung, int64_t cap, Pace pace) {
  const Absences chosen = choose_absences(times(rung), streamed, link, cap, pace);
  note_wanted_host_bytes(chosen.wanted_host_bytes);
  return {rung, cap, pace, chosen.peak_bytes, chosen.host_bytes, chosen.copies, ladder_[rung].cost + chosen.added_cost};
}

const IdleTimes& Offloader::times(size_t rung) {
  if (const auto known = times_.find(rung); known != times_.end()) return known->second;
  constexpr size_t kMostStepsKept = 250'000;
  while (!times_.empty() && times_.size() * ladder_[rung].order.size() > kMostStepsKept) {
    const bool lowest_is_farthest = times_.begin()->first + times_.rbegin()->first < 2 * rung;
    times_.erase(lowest_is_farthest ? times_.begin() : std::prev(times_.end()));
  }
  return times_.try_emplace(rung, *problem_, ladder_[rung].order).first->second;
}

}  // namespace snug::search
