#include "snug/runtime/cpu/parallel.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <optional>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/cpu/host_memory.h"
#include "snug/runtime/cpu/team.h"
#include "snug/runtime/device.h"
#include "snug/runtime/fail.h"

// Declared here because clang's tools do not ship omp.h.
extern "C" int omp_get_max_threads();

namespace snug {
namespace {
std::atomic<int> chosen_threads = 0;  // not OpenMP's own setting, which belongs to the application
}

void set_thread_count(int threads) {
  constexpr int kMost = 1024;
  if (threads < 0 || threads > kMost) reject("the thread count must be 0 to {}, not {}", kMost, threads);
  chosen_threads = threads;
}

}  // namespace snug

namespace snug::cpu {

int thread_count() {
  const int chosen = chosen_threads;
  static const int64_t most = std::getenv("OMP_NUM_THREADS") ? INT64_MAX : core_quota();
  return chosen > 0 ? chosen : static_cast<int>(std::min<int64_t>(omp_get_max_threads(), most));
}

void parallel_for(int64_t items, int64_t grain, const std::function<void(int64_t, int64_t)>& work) {
  const int64_t runs = ceil_div(items, grain);
  const auto do_run = [&](int64_t run) { work(run * grain, std::min(grain, items - run * grain)); };
  thread_local bool nested = false;
  if (runs <= 1 || nested || thread_count() == 1) {
    for (int64_t run = 0; run < runs; ++run) do_run(run);
    return;
  }
  thread_local std::optional<Team> team;
  if (!team || team->size() != thread_count()) team.emplace(thread_count());
  std::exception_ptr failure;
  std::mutex failure_mutex;
  const auto guarded_run = [&](int64_t run) {
    nested = true;
    try {
      do_run(run);
    } catch (...) {
      const std::lock_guard lock(failure_mutex);
      if (!failure) failure = std::current_exception();
    }
    nested = false;
  };
  team->run(runs, std::ref(guarded_run));
  if (failure) std::rethrow_exception(failure);
}

}  // namespace snug::cpu
