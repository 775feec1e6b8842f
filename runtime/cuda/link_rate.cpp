#include "snug/runtime/cuda/link_rate.h"

#include <algorithm>
#include <charconv>

#include "snug/runtime/cuda/handles.h"

namespace snug::cuda {

double measure_link_rate() {
  constexpr Bytes kOnCard = 8_MiB;
  constexpr Bytes kOnHost = 128_MiB;  // more than the processor's cache holds
  constexpr int kTrials = 4;
  const Allocation card = allocate_device(kOnCard);
  const Allocation host = allocate_pinned(kOnHost);
  const Stream stream = make_stream();
  const Event start = make_event(true);
  const Event end = make_event(true);
  const auto best_rate = [&](bool to_host) {
    double best = 0;
    for (int trial = 0; trial < kTrials; ++trial) {
      check(cudaEventRecord(start.get(), stream.get()), "start a timer");
      for (std::byte* part = host.get(); part < host.get() + kOnHost; part += kOnCard) {
        check(cudaMemcpyAsync(to_host ? part : card.get(), to_host ? card.get() : part, kOnCard, cudaMemcpyDefault,
                              stream.get()),
              "time the link to the host");
      }
      check(cudaEventRecord(end.get(), stream.get()), "stop a timer");
      best = std::max(best, kOnHost / seconds_between(start, end));
    }
    return best;
  };
  return std::min(best_rate(true), best_rate(false));
}

double link_rate_to_plan_with(std::string_view remembered, double expected) {
  int64_t whole = 0;
  std::from_chars(remembered.data(), remembered.data() + remembered.size(), whole);
  // Plans fill the link to the brim, and copies are slower beside kernels than alone.
  const double rate = 0.92 * static_cast<double>(whole);
  return rate > 0 && expected > 0 && (rate < 0.95 * expected || rate > 1.25 * expected) ? rate : expected;
}

}  // namespace snug::cuda
