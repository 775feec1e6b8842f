#include <algorithm>

#include "snug/ops/cpu/segment.h"
#include "snug/ops/elementwise/pointwise.h"

namespace snug {
namespace {

using cpu::Segment;

// A number, or a tensor that repeats end to end, as runs of floats.
class SlotReader {
 public:
  SlotReader(const Call& call, const Pointwise::Slot& slot)
      : tensor_(call.inputs[std::max(slot.input, 0)]), segment_(tensor_), period_(tensor_.elements()) {
    fixed_ = slot.input < 0 || period_ == 1;
    if (fixed_) repeated_.fill(slot.input < 0 ? slot.number : *segment_.load(0, 1));
  }

  const float* load(int64_t first, int64_t count) {
    if (fixed_) return repeated_.data();
    if (first % period_ + count <= period_) return segment_.load(first % period_, count);
    for (int64_t done = 0; done < count;) {
      const int64_t phase = (first + done) % period_;
      const int64_t run = std::min(count - done, period_ - phase);
      std::copy_n(segment_.load(phase, run), run, &repeated_[done]);
      done += run;
    }
    return repeated_.data();
  }

 private:
  const Tensor& tensor_;
  Segment segment_;
  int64_t period_;
  bool fixed_;
  std::array<float, Segment::kLength> repeated_;
};

}  // namespace

void Pointwise::run_cpu(const Call& call) const {
  cpu::parallel_for(call.outputs[0].elements(), 32 * Segment::kLength, [&](int64_t begin, int64_t length) {
    std::array<SlotReader, kSlots> readers{
        {{call, slots_[0]}, {call, slots_[1]}, {call, slots_[2]}, {call, slots_[3]}}};
    Segment result(call.outputs[0]);
    cpu::for_segments(begin, length, [&](int64_t first, int64_t count) {
      std::array<const float*, kSlots> x{};
      for (int slot = 0; slot < kSlots; ++slot) x[slot] = readers[slot].load(first, count);
      float* out = result.target(first);
      with_formula(function_, by_, [=](const auto formula) {
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) out[i] = formula(x[0][i], x[1][i], x[2][i], x[3][i]);
      });
      result.store(first, count);
    });
  });
}

}  // namespace snug
