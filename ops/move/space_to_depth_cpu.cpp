#include <cstring>

#include "snug/ops/move/space_to_depth.h"
#include "snug/runtime/cpu/parallel.h"

namespace snug {
namespace {

// out[i] = in[source(i)], or zero where that is -1.
template <typename Source>
void gather(const Call& call, const Source& source) {
  const auto move = [&]<typename Bits>(Bits) {
    const Bits* in = call.inputs[0].as<Bits>();
    Bits* out = call.outputs[0].as<Bits>();
    cpu::parallel_for(call.outputs[0].elements(), 1 << 14, [&](int64_t first, int64_t count) {
      for (int64_t i = first; i < first + count; ++i) {
        const int64_t from = source(i);
        out[i] = from < 0 ? 0 : in[from];
      }
    });
  };
  call.outputs[0].dtype == DType::f32 ? move(uint32_t{}) : move(uint16_t{});
}

}  // namespace

void SpaceToDepth::run_cpu(const Call& call) const {
  const Blocks& b = blocks_;
  gather(call, [&](int64_t i) {
    if (inverse_) return b.packed_element(Pixel::at(i / b.channels, b.y.input, b.x.input), i % b.channels);
    return b.image_element(Pixel::at(i / b.packed_channels, b.y.output, b.x.output), i % b.packed_channels);
  });
}

}  // namespace snug
