#include "snug/ops/elementwise/gelu.h"
#include "snug/ops/norm/channel_sweep.h"
#include "snug/ops/reduce/column_sums.h"

namespace snug {

void ColumnSums::run_cpu(const Call& call) const {
  if (form != Form::plain) GeluGradient().run_cpu({.inputs = call.inputs, .outputs = {call.outputs[1]}});
  if (form == Form::remaking_gelu) Gelu().run_cpu({.inputs = {call.inputs[1]}, .outputs = {call.outputs[2]}});
  const Tensor& summed = form != Form::plain ? call.outputs[1] : call.inputs[0];
  const cpu::PartialSums partial(call, summed);
  cpu::for_patches(summed, summed.rows(), [&](const cpu::Patch& patch) {
    double* sums = partial.cleared(patch, 0);
    cpu::Segment segment(summed);
    for (int64_t row = patch.row; row < patch.end_row; ++row) {
      const float* values = segment.load(row * summed.channels() + patch.channel, patch.channels);
      for (int64_t i = 0; i < patch.channels; ++i) sums[i] += values[i];
    }
  });
  for (int64_t i = 0; i < summed.channels(); ++i)
    call.outputs[0].as<float>()[i] = static_cast<float>(partial.total(i, 0));
}

}  // namespace snug
