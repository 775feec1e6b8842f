#include <cstring>

#include "snug/ops/cpu/segment.h"
#include "snug/ops/optimizer/state_writes.h"
#include "snug/runtime/ir/state.h"

namespace snug {

void Accumulate::run_cpu(const Call& call) const {
  const bool first = call.inputs.back().as<PieceInfo>()->first == 0;
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    cpu::map_elements(call.outputs[i], call.inputs[i], part(call, i),
                      [first](int64_t, float total, float value) { return first ? value : total + value; });
  }
}

void Carry::run_cpu(const Call& call) const {
  *call.outputs[0].as<Factors>() = Factors::of(*call.inputs[0].as<PieceInfo>());
}

void Assign::run_cpu(const Call& call) const {
  const size_t count = call.outputs.size();
  if (call.inputs.size() > 2 * count && *call.inputs.back().as<int32_t>() != 0) return;
  for (size_t i = 0; i < count; ++i)
    std::memcpy(call.outputs[i].data, call.inputs[count + i].data, call.outputs[i].bytes());
}

void AssignNarrowed::run_cpu(const Call& call) const {
  for (size_t i = 0; i < places_.size(); ++i)
    cpu::map_elements(target(call, i), call.inputs[call.outputs.size() + i], [](int64_t, float x) { return x; });
}

void NarrowAll::run_cpu(const Call& call) const {
  for (size_t i = 0; i < call.inputs.size(); ++i)
    cpu::convert(call.inputs[i].data, DType::f32, call.outputs[i].data, dtype_, call.inputs[i].elements());
}

void Collect::run_cpu(const Call& call) const {
  const Tensor& value = call.inputs[1];
  const PieceInfo piece = *call.inputs[2].as<PieceInfo>();
  const int64_t sample = call.outputs[0].elements() / call.outputs[0].shape[0];
  const int64_t run = place_.run > 0 ? place_.run : value.elements();
  for (int64_t index = 0; index < value.elements(); index += run) {
    const int64_t place = place_.of(index);
    if (place >= piece.samples * sample) return;
    cpu::convert(value.data + index * size_of(value.dtype), value.dtype,
                 call.outputs[0].as<float>() + piece.first * sample + place, DType::f32,
                 std::min(run, piece.samples * sample - place));
  }
}

}  // namespace snug
