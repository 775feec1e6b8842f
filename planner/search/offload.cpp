#include "snug/planner/search/offload.h"

#include <algorithm>

namespace snug::search {

/// Lowers a cap step by step, and looks for each cap's best rung near the last one's.
class Offloader::Walk {
 public:
  Walk(Offloader& offloader, const Streamed& streamed, const Link& link)
      : offloader_(offloader), ladder_(offloader.ladder_), streamed_(streamed), link_(link) {}

  std::vector<Offloading> run() {
    constexpr size_t kManySteps = 2000;
    const int64_t caps_per_peak = ladder_[0].order.size() < kManySteps ? 50 : 20;
    const bool streams = std::ranges::any_of(streamed_, [](int64_t bytes) { return bytes > 0; });
    for (size_t rung = 0; rung < ladder_.size() && !streams; ++rung)
      found_.push_back({.rung = rung, .peak_bytes = ladder_[rung].peak_bytes, .cost = ladder_[rung].cost});
    if (link_.cost_per_byte <= 0) return found_;
    Offloading best = best_pace(0, INT64_MAX);
    for (int64_t cap = best.peak_bytes; best.peak_bytes <= cap && cap > 0;) {
      cap = step_below(*offloader_.problem_, std::min(cap, best.peak_bytes), caps_per_peak);
      best = best_near(best.rung, cap);
    }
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
      rung = std::clamp<int64_t>(rung, 0, std::ssize(ladder_) - 1);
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
    for (int64_t rung = std::ssize(ladder_); best.peak_bytes > cap && rung > 0; rung -= 1 + std::ssize(ladder_) / 8)
      improves(rung - 1);
    return best;
  }

  Offloading best_pace(size_t rung, int64_t cap) {
    constexpr double kHidden = 1.02;
    const IdleTimes& times = offloader_.times(rung);
    const auto [floor, fresh] = floors_.try_emplace(rung);
    if (fresh) floor->second = least_peak(times, streamed_);
    cap = std::max(cap, floor->second);
    std::optional<Offloading> best;
    for (const Pace pace : {Pace::queued, Pace::unqueued}) {
      const Absences chosen = choose_absences(times, streamed_, link_, cap, pace);
      const Offloading& one = found_.emplace_back(Offloading{rung, cap, pace, chosen.peak_bytes, chosen.host_bytes,
                                                             chosen.copies, ladder_[rung].cost + chosen.added_cost});
      offloader_.ample_host_bytes_ = std::max(offloader_.ample_host_bytes_, chosen.wanted_host_bytes);
      if (!best || is_better_for(cap, one, *best)) best = one;
      if (one.cost <= kHidden * ladder_[rung].cost) break;
    }
    return *best;
  }

  Offloader& offloader_;
  const std::vector<Rung>& ladder_;
  const Streamed& streamed_;
  Link link_;
  std::map<size_t, int64_t> floors_;  // by rung
  std::vector<Offloading> found_;
};

std::vector<Offloading> Offloader::lower(const Streamed& streamed, const Link& link) {
  std::vector<Offloading> found = Walk(*this, streamed, link).run();
  std::ranges::stable_sort(found, {}, [&](const Offloading& one) { return link.price(one.cost, one.host_bytes); });
  std::vector<Offloading> undominated;
  for (const Offloading& one : found) {
    if (undominated.empty() || one.peak_bytes < undominated.back().peak_bytes) undominated.push_back(one);
  }
  return undominated;
}

std::vector<Absence> Offloader::absences(const Streamed& streamed, const Link& link, const Offloading& offloading) {
  return choose_absences(times(offloading.rung), streamed, link, offloading.cap, offloading.pace).list;
}

const IdleTimes& Offloader::times(size_t rung) {
  if (const auto known = times_.find(rung); known != times_.end()) return known->second;
  constexpr size_t kMostStepsKept = 500'000;
  while (!times_.empty() && times_.size() * ladder_[rung].order.size() > kMostStepsKept) {
    const bool lowest_is_farthest = times_.begin()->first + times_.rbegin()->first < 2 * rung;
    times_.erase(lowest_is_farthest ? times_.begin() : std::prev(times_.end()));
  }
  return times_.try_emplace(rung, *problem_, ladder_[rung].order).first->second;
}

}  // namespace snug::search
