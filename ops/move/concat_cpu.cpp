#include <algorithm>

#include "snug/ops/move/concat.h"
#include "snug/runtime/cpu/parallel.h"

namespace snug {
namespace {

// Tasks share out the bytes, since the rows may be few and long or many and short.
void run(const RowCopy& copy) {
  cpu::parallel_for(copy.rows * copy.bytes, 256_KiB, [&](int64_t first, int64_t count) {
    for (int64_t row = first / copy.bytes, from = first % copy.bytes; count > 0; ++row, from = 0) {
      const Bytes length = std::min(count, copy.bytes - from);
      std::byte* target = copy.target + row * copy.target_stride + from;
      copy.source ? std::copy_n(copy.source + row * copy.source_stride + from, length, target)
                  : std::fill_n(target, length, std::byte{});
      count -= length;
    }
  });
}

}  // namespace

void Concat::run_cpu(const Call& call) const {
  for (const RowCopy& part : copies(call)) run(part);
}

void Section::run_cpu(const Call& call) const { run(copy(call)); }

}  // namespace snug
