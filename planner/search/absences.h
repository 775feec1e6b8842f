#pragma once

#include "snug/planner/search/idle_times.h"
#include "snug/planner/search/link.h"

namespace snug::search {

/// How the choice of what leaves the device allows for the copies' time.
enum class Pace : uint8_t {
  queued,    // each takes its turn on the link, which finds what hides behind the steps
  unqueued,  // each has the link to itself, which leaves room to fetch ahead where the link is the limit
  sparing,   // none hides, so as few bytes leave as will do
  roomy,     // unqueued, and no copy takes room above the cap even if the peak is there
};

struct Absences {
  std::vector<Absence> list;  // by rising `after`
  int64_t peak_bytes = 0;
  int64_t host_bytes = 0;
  int64_t wanted_host_bytes = 0;  // above the limit if that held it back
  int64_t copies = 0;
  double added_cost = 0;
};

/// Keeps an order under `cap` by sending away what is needed last, and starts each copy as early as it must and the
/// room allows. The peak is above the cap if no choice within the host's limit reaches that.
Absences choose_absences(const IdleTimes& times, const Streamed& streamed, const Link& link, int64_t cap, Pace pace);

/// The peak with all that is idle on the host.
int64_t least_peak(const IdleTimes& times, const Streamed& streamed);

}  // namespace snug::search
