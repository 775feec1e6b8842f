#include "snug/runtime/cpu/parallel.h"

#include <algorithm>
#include <exception>

#include "snug/runtime/arithmetic.h"

// Declared here because clang's tools do not ship omp.h.
extern "C" int omp_get_max_threads();

namespace snug::cpu {

int thread_count() { return omp_get_max_threads(); }

void parallel_for(int64_t items, int64_t grain, const std::function<void(int64_t, int64_t)>& work) {
  const int64_t runs = ceil_div(items, grain);
  std::exception_ptr failure;
#pragma omp parallel for schedule(guided) if (runs > 1)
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
