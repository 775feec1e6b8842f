#include "snug/planner/search/offload.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <optional>
#include <tuple>

#include "snug/planner/search/lifetimes.h"

namespace snug::search {
namespace {

constexpr size_t kMostOffloads = 64;
constexpr int64_t kLeastShareOfPeak = 256;  // smaller tensors are not worth two copies

/// A copy of a tensor that no step touches between `after` and `before`.
struct Idle {
  int tensor;
  int written;
  int after;
  int before;
  int64_t bytes;
};

/// The times at which one direction of the link is taken.
class Bookings {
 public:
  double earliest_start(double from, double length) const {
    for (const auto& [begin, end] : taken_) {
      if (begin < from + length) from = std::max(from, end);
    }
    return from;
  }
  double latest_start(double until, double length) const {
    std::for_each(taken_.rbegin(), taken_.rend(), [&](const auto& booking) {
      if (booking.second > until - length) until = std::min(until, booking.first);
    });
    return until - length;
  }
  void book(double begin, double length) { taken_[begin] = begin + length; }

 private:
  std::map<double, double> taken_;
};

class Offloader {
 public:
  Offloader(const Problem& problem, const Rung& rung, const Link& link)
      : problem_(problem), rung_(rung), link_(link), starts_{0}, live_(rung.order.size() + 1) {
    for (const int task : rung.order) starts_.push_back(starts_.back() + problem.tasks[task].cost);
    for (const Buffer& buffer : trace_lifetimes(problem, rung.order).buffers) {
      live_[buffer.begin] += buffer.bytes;
      live_[buffer.end] -= buffer.bytes;
    }
    std::partial_sum(live_.begin(), live_.end(), live_.begin());
    find_idle();
  }

  /// Lowers the peak as far as a link this many times faster could without a wait. The real one then makes the steps
  /// wait, which the rung's cost includes.
  Rung lower(double haste) const {
    Rung lowest = rung_;
    std::vector<Offload> chosen;
    std::vector<int64_t> live = live_;
    std::vector<Idle> idle = idle_;
    Bookings out;
    Bookings back;
    for (int64_t host_left = link_.host_bytes; chosen.size() < kMostOffloads;) {
      std::erase_if(idle, [&](const Idle& each) { return each.bytes > host_left; });
      const auto peak = static_cast<int>(std::max_element(live.begin(), live.end()) - live.begin());
      const std::optional<Offload> offload = longest_absence(idle, peak, haste, out, back);
      if (!offload) break;
      const int64_t bytes = problem_.tensor_bytes[offload->tensor];
      out.book(offload->out.turn, duration(bytes) / haste);
      back.book(offload->back.turn, duration(bytes) / haste);
      host_left -= bytes;
      std::erase_if(
          idle, [&](const Idle& each) { return each.tensor == offload->tensor && each.written == offload->written; });
      for (int step = offload->out.last + 1; step < offload->back.first; ++step) live[step] -= bytes;
      chosen.push_back(*offload);
      if (const int64_t highest = *std::max_element(live.begin(), live.end()); highest < lowest.peak_bytes) {
        lowest.peak_bytes = highest;
        lowest.offloads = chosen;
      }
    }
    // `trace_lifetimes` follows a chain of in-place tasks from its start.
    std::ranges::stable_sort(lowest.offloads, {}, &Offload::written);
    lowest.cost += added_cost(lowest.offloads);
    return lowest;
  }

 private:
  double duration(int64_t bytes) const { return link_.cost_per_byte * static_cast<double>(bytes); }
  int step_at(double time) const {
    return static_cast<int>(std::upper_bound(starts_.begin(), starts_.end(), time) - starts_.begin()) - 1;
  }

  void find_idle() {
    std::vector<int> written(problem_.tensor_bytes.size());
    std::vector<int> touched(problem_.tensor_bytes.size());
    for (int step = 0; step < std::ssize(rung_.order); ++step) {
      const Task& task = problem_.tasks[rung_.order[step]];
      for (const int tensor : task.reads) {
        const int64_t bytes = problem_.tensor_bytes[tensor];
        if (step - touched[tensor] > 2 && bytes > rung_.peak_bytes / kLeastShareOfPeak) {
          idle_.push_back({tensor, written[tensor], touched[tensor], step, bytes});
        }
        touched[tensor] = step;
      }
      for (const int tensor : task.writes) written[tensor] = touched[tensor] = step;
    }
  }

  /// Every byte takes the link equally long, so the best tensor is the one that stays away longest. It may leave while
  /// steps still read it.
  std::optional<Offload> longest_absence(const std::vector<Idle>& idle, int peak, double haste, const Bookings& out,
                                         const Bookings& back) const {
    std::optional<Offload> best;
    double longest = -1;
    for (const Idle& each : idle) {
      if (each.after >= peak || each.before <= peak || starts_[each.before] - starts_[each.after] <= longest) continue;
      const double length = duration(each.bytes) / haste;
      const double leaves = out.earliest_start(starts_[each.written + 1], length);
      const double returns = back.latest_start(starts_[each.before], length);
      const Offload offload{each.tensor,
                            each.written,
                            {step_at(leaves), std::max(each.after, step_at(leaves + length)), leaves},
                            {std::min(step_at(returns), each.before - 1), each.before - 1, returns}};
      if (offload.out.last >= peak || offload.back.first <= peak) continue;
      const double absence = starts_[offload.back.first] - starts_[offload.out.last + 1];
      if (absence <= longest) continue;
      longest = absence;
      best = offload;
    }
    return best;
  }

  /// Plays the copies against the steps, and adds up the waits and the drag.
  double added_cost(const std::vector<Offload>& offloads) const {
    struct Event {
      int step;
      bool lands;
      double turn;
      size_t flight;  // twice the offload's number, plus 1 for the way back
    };
    std::vector<Event> events;
    for (size_t i = 0; i < 2 * offloads.size(); ++i) {
      const Flight& flight = i % 2 == 0 ? offloads[i / 2].out : offloads[i / 2].back;
      events.push_back({flight.first, false, flight.turn, i});
      events.push_back({flight.last, true, flight.turn, i});
    }
    std::ranges::sort(events, {}, [](const Event& e) { return std::tie(e.step, e.lands, e.turn, e.flight); });
    std::vector<double> arrival(2 * offloads.size());
    std::array<double, 2> free_from{};
    double waited = 0;
    double drag = 0;
    for (const Event& event : events) {
      if (event.lands) {
        waited = std::max(waited, arrival[event.flight] - starts_[event.step + 1]);
        continue;
      }
      const int64_t bytes = problem_.tensor_bytes[offloads[event.flight / 2].tensor];
      double& free = free_from[event.flight % 2];
      arrival[event.flight] = free = std::max(free, starts_[event.step] + waited) + duration(bytes);
      drag += link_.drag_per_copy + link_.drag_per_byte * static_cast<double>(bytes);
    }
    return waited + drag;
  }

  const Problem& problem_;
  const Rung& rung_;
  Link link_;
  std::vector<double> starts_;  // of each step, and then the end, with no waiting
  std::vector<int64_t> live_;   // by step
  std::vector<Idle> idle_;
};

}  // namespace

std::vector<Rung> add_offloads(const Problem& problem, std::vector<Rung> ladder, const Link& link) {
  constexpr size_t kLowestRungs = 12;  // above them, recomputing is cheaper than waiting
  constexpr double kCaution = 0.7;     // links differ between hosts, and uploads share them
  std::vector<Rung> found;
  for (size_t rung = 0; rung < ladder.size(); ++rung) {
    const Offloader offloader(problem, ladder[rung], link);
    found.push_back(offloader.lower(kCaution));
    if (rung + kLowestRungs < ladder.size()) continue;
    for (const double haste : {1.0, 1.5, 2.0, 3.0, 5.0, 10.0, 100.0}) found.push_back(offloader.lower(haste));
  }
  std::erase_if(found, [](const Rung& rung) { return rung.offloads.empty(); });
  ladder.insert(ladder.end(), found.begin(), found.end());
  std::ranges::stable_sort(ladder, {}, &Rung::cost);
  std::vector<Rung> rungs;
  for (Rung& rung : ladder) {
    if (rungs.empty() || rung.peak_bytes < rungs.back().peak_bytes) rungs.push_back(std::move(rung));
  }
  return rungs;
}

}  // namespace snug::search
