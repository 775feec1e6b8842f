#include "snug/runtime/cpu/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>

#include "snug/runtime/arithmetic.h"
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
  return chosen > 0 ? chosen : omp_get_max_threads();
}

void parallel_for(int64_t items, int64_t grain, const std::function<void(int64_t, int64_t)>& work) {
  const int64_t runs = ceil_div(items, grain);
  std::exception_ptr failure;
#pragma omp parallel for schedule(guided) if (runs > 1) num_threads(thread_count())
  for (int64_t run = 0; run < runs; ++run) {
    try {
      work(run * grain, std::min(grain, items - run * grain));
    } catch (...) {
#pragma omp critical
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace snug::cpu
