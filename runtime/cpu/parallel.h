#pragma once

#include <cstdint>
#include <functional>

namespace snug::cpu {

/// What `set_thread_count` chose.
int thread_count();

/// Calls `work(first, count)` on all cores for each run of `grain` items. The runs do not depend on the number of
/// threads, so neither do results. The first exception is rethrown.
void parallel_for(int64_t items, int64_t grain, const std::function<void(int64_t, int64_t)>& work);

}  // namespace snug::cpu
