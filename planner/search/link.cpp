#include "snug/planner/search/link.h"

#include <algorithm>
#include <array>

namespace snug::search {
namespace {

/// One direction's copies, as the time that the link alone would need for them.
struct Lane {
  std::vector<double> started;  // by step: the sum over the copies that have started before it runs
  std::vector<double> awaited;  // by step: how much of that sum must be done before it runs
  double queued = 0;
  double done = 0;

  Lane(std::vector<Trip>& trips, size_t steps, double cost_per_byte) : started(steps), awaited(steps) {
    std::ranges::sort(trips, {}, [](const Trip& trip) { return std::pair(trip.flight.first, trip.flight.last); });
    double sum = 0;
    for (const Trip& trip : trips) {
      sum += cost_per_byte * static_cast<double>(trip.bytes);
      started[trip.flight.first] = awaited[trip.flight.last + 1] = sum;
    }
  }

  double left() const { return queued - done; }
};

/// Lets the link run for this long.
void pass_time(std::array<Lane, 2>& lanes, double time, double duplex_share) {
  const double shared = std::min({time * duplex_share, lanes[0].left(), lanes[1].left()});
  for (Lane& lane : lanes) lane.done = std::min(lane.queued, lane.done + shared + time - shared / duplex_share);
}

}  // namespace

double Bookings::earliest_start(double from, double length, double give_up) const {
  auto booking = taken_.upper_bound(from);
  if (booking != taken_.begin()) --booking;
  for (; booking != taken_.end() && booking->first < from + length && from <= give_up; ++booking)
    from = std::max(from, booking->second);
  return from;
}

double Bookings::latest_start(double until, double length, double give_up) const {
  for (auto booking = std::make_reverse_iterator(taken_.lower_bound(until));
       booking != taken_.rend() && booking->second > until - length && until >= give_up; ++booking)
    until = booking->first;
  return until - length;
}

void Bookings::book(double begin, double length) {
  const double slack = length / 8;  // a hole this small is of little use, and would slow every search
  double end = begin + length;
  auto booking = taken_.upper_bound(begin);
  if (booking != taken_.begin() && std::prev(booking)->second >= begin - slack) --booking;
  for (; booking != taken_.end() && booking->first <= end + slack; booking = taken_.erase(booking)) {
    begin = std::min(begin, booking->first);
    end = std::max(end, booking->second);
  }
  taken_[begin] = end;
}

double added_cost(const Link& link, std::span<const double> starts, std::vector<Trip> outs, std::vector<Trip> backs) {
  std::array lanes{Lane(outs, starts.size(), link.cost_per_byte), Lane(backs, starts.size(), link.cost_per_byte)};
  double added = 0;
  for (size_t step = 0; step < starts.size(); ++step) {
    for (size_t way = 0; way < lanes.size(); ++way) {
      Lane& lane = lanes[way];
      lane.queued = std::max(lane.queued, lane.started[step]);
      const double missing = lane.awaited[step] - lane.done;
      if (missing <= 0) continue;
      const double shared = std::min(missing, lanes[1 - way].left());
      const double wait = shared / link.duplex_share + missing - shared;
      pass_time(lanes, wait, link.duplex_share);
      added += wait;
    }
    if (step + 1 < starts.size()) pass_time(lanes, starts[step + 1] - starts[step], link.duplex_share);
  }
  for (const std::vector<Trip>* trips : {&outs, &backs}) {
    for (const Trip& trip : *trips) added += link.drag_per_copy + link.drag_per_byte * static_cast<double>(trip.bytes);
  }
  return added;
}

}  // namespace snug::search
