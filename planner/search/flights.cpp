#include "snug/planner/search/flights.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace snug::search {
namespace {

constexpr double kAmpleShare = 0.55;  // of the link's rate that is counted on, as room that is free costs nothing

template <class Wanted, class Rank>
std::vector<size_t> in_turn(std::span<const Leave> leaves, Wanted wanted, Rank rank) {
  std::vector<size_t> indexes;
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (wanted(leaves[i])) indexes.push_back(i);
  }
  std::ranges::stable_sort(indexes, {}, [&](size_t i) { return std::invoke(rank, leaves[i]); });
  return indexes;
}

}  // namespace

std::vector<int64_t> live_without(const IdleTimes& times, std::span<const Leave> leaves, int64_t state_bytes) {
  std::vector<int64_t> live(times.steps() + 1);
  live[0] = state_bytes;
  for (const Leave& leave : leaves) {
    live[leave.after + 1] -= leave.bytes;
    live[leave.before] += leave.bytes;
  }
  live.pop_back();
  std::partial_sum(live.begin(), live.end(), live.begin());
  std::ranges::transform(live, times.live, live.begin(), std::plus());
  return live;
}

Absences time_flights(const IdleTimes& times, std::span<const Leave> leaves, int64_t state_bytes, const Link& link,
                      int64_t cap, Pace pace) {
  if (times.steps() == 0) return {};
  std::vector<int64_t> live = live_without(times, leaves, state_bytes);
  if (pace != Pace::roomy) cap = std::max(cap, std::ranges::max(live));
  const auto length = [&](const Leave& leave) {
    return link.cost_per_byte * static_cast<double>(leave.bytes) / kAmpleShare;
  };
  const std::vector<size_t> outs = in_turn(
      leaves, [](const Leave& leave) { return leave.saves; }, &Leave::written);
  const std::vector<size_t> backs = in_turn(
      leaves, [&](const Leave& leave) { return leave.before < times.steps(); }, &Leave::before);

  // With no want of room, a copy out starts once its contents are made, and one back ends just in time.
  std::vector<int> lands(leaves.size());
  double time = 0;
  for (const size_t i : outs) {
    time = std::max(time, times.starts[leaves[i].written + 1]) + length(leaves[i]);
    lands[i] = std::min(times.step_at(time), leaves[i].before - 1);
  }
  std::vector<int> sets_off(leaves.size());
  time = times.starts.back();
  std::for_each(backs.rbegin(), backs.rend(), [&](size_t i) {
    const Leave& leave = leaves[i];
    time = std::min(time, times.starts[leave.before]) - length(leave);
    const int way_out = leave.saves ? std::min(lands[i] + 1, std::midpoint(leave.after + 1, leave.before)) : 0;
    sets_off[i] = std::max({times.step_at(time), leave.after + 1, way_out});
  });

  Absences absences;
  absences.list.reserve(leaves.size());
  for (const Leave& leave : leaves)
    absences.list.push_back({leave.buffer, leave.written, leave.after, {}, {}, leave.host_offset});
  // Steps wait for what comes back, so that gets the room first.
  std::vector<Trip> back_trips;
  for (const size_t i : backs) {
    Flight flight{leaves[i].before, leaves[i].before - 1};
    const int64_t bytes = leaves[i].bytes;
    while (flight.first > sets_off[i] && live[flight.first - 1] + bytes <= cap) live[--flight.first] += bytes;
    absences.list[i].back = flight;
    back_trips.push_back({flight, bytes});
  }
  std::vector<Trip> out_trips;
  for (const size_t i : outs) {
    Absence& absence = absences.list[i];
    Flight flight{absence.written + 1, absence.after};
    const int64_t bytes = leaves[i].bytes;
    const int latest = absence.back ? std::min(lands[i], absence.back->first - 1) : lands[i];
    while (flight.last < latest && live[flight.last + 1] + bytes <= cap) live[++flight.last] += bytes;
    absence.out = flight;
    out_trips.push_back({flight, bytes});
  }
  absences.peak_bytes = std::ranges::max(live);
  absences.copies = std::ssize(outs) + std::ssize(backs);
  absences.added_cost = added_cost(link, times.starts, std::move(out_trips), std::move(back_trips));
  return absences;
}

}  // namespace snug::search
