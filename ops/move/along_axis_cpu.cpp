#include "snug/ops/move/gather.h"
#include "snug/ops/reduce/softmax.h"
#include "snug/runtime/cpu/parallel.h"

namespace snug {

void Softmax::run_cpu(const Call& call) const {
  cpu::parallel_for(axis_.outer * axis_.inner, 1 + 4096 / axis_.extent,
                    [work = lines(call)](int64_t first, int64_t count) {
                      for (int64_t line = first; line < first + count; ++line) work.run(line, Alone<double>());
                    });
}

void Gather::run_cpu(const Call& call) const {
  const auto for_each = [](int64_t items, int64_t grain, const auto& write) {
    cpu::parallel_for(items, grain, [&](int64_t first, int64_t count) {
      for (int64_t at = first; at < first + count; ++at) write(at);
    });
  };
  const Element work = element(call);
  if (goes_by_lines(work.picks, false)) return for_each(axis_.outer * axis_.inner, 16, Line{work});
  for_each(call.outputs[0].elements(), 4096, work);
}

}  // namespace snug
