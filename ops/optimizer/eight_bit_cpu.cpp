#include <algorithm>
#include <array>

#include "snug/ops/optimizer/eight_bit.h"
#include "snug/runtime/cpu/parallel.h"

namespace snug {

void EightBitUpdate::run_cpu(const Call& call) const {
  const UpdateScalars step = UpdateScalars::of(call);
  if (*step.skip != 0) return;
  for (const Parameter& parameter : parameters(call)) {
    const AdamRule rule = AdamRule().at(step, parameter.row);
    const auto update_block = [&](int64_t start) {
      std::array<Octet, kBlock / Octet::kWidth> octets;
      int mean_top = 0;
      int square_top = 0;
      int64_t first = start;
      for (Octet& octet : octets) {
        octet = Octet::load(parameter, first);
        for (int64_t i = 0; i < std::min<int64_t>(Octet::kWidth, parameter.length - first); ++i) {
          rule.apply(parameter.weights[first + i], octet.means[i], octet.squares[i],
                     parameter.gradients[first + i] * *step.factor);
        }
        octet.raise(mean_top, square_top);
        first += Octet::kWidth;
      }
      for (const Octet& octet : octets) {
        octet.store(parameter, start, mean_top, square_top, key_for(step, parameter.row));
        start += Octet::kWidth;
      }
    };
    cpu::parallel_for(parameter.elements / kBlock, 64, [&](int64_t first, int64_t count) {
      for (int64_t block = first; block < first + count; ++block) update_block(block * kBlock);
    });
  }
}

}  // namespace snug
