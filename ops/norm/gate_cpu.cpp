#include "snug/ops/linear/matrices.h"
#include "snug/ops/norm/channel_sweep.h"
#include "snug/ops/norm/gate.h"

namespace snug {

using namespace cpu;

void Gate::run_cpu(const Call& call) const {
  const Tensor& gated = form.masked ? call.outputs[kGated] : call.inputs[0];
  const Tensor& addend = call.inputs[form.adds ? form.addend_input() : 0];
  const int64_t channels = gated.channels();
  const auto gate_run = [&](const float* dy, int64_t row, int64_t channel, int64_t count) {
    Segment more(addend);
    Segment out(gated);
    const int64_t addend_row = form.adds ? form.addend_pixels.sampling_pixel(row) : -1;
    apply_mask(dy, addend_row < 0 ? nullptr : more.load(addend_row * channels + channel, count),
               mask_at(call.inputs.back(), row, channel), count, out.target(row * channels + channel));
    out.store(row * channels + channel, count);
  };
  if (form.product) {
    multiply({gated.rows(), channels, call.inputs[1].rows()}, {matrix_of(call.inputs[0])}, {matrix_of(call.inputs[1])},
             [&](const Tile& tile, const float* dy) {
               for (int64_t i = 0; i < tile.rows; ++i)
                 gate_run(dy + i * tile.columns, tile.row + i, tile.column, tile.columns);
             });
  }

  if (form.depthwise) ungated().run_cpu({.inputs = call.inputs, .outputs = {gated}});

  const PartialSums partial(call, gated);
  for_patches(gated, gated.rows(), [&](const Patch& patch) {
    Segment incoming(form.depthwise ? gated : call.inputs[0]);
    Segment result(gated);
    double* sums = partial.cleared(patch, 0);
    for (int64_t row = patch.row; row < patch.end_row; ++row) {
      const int64_t first = row * channels + patch.channel;
      if (form.masked && !form.product)
        gate_run(incoming.load(first, patch.channels), row, patch.channel, patch.channels);
      const float* g = result.load(first, patch.channels);
      for (int64_t i = 0; i < patch.channels; ++i) sums[i] += g[i];
    }
  });
  for (int64_t channel = 0; channel < channels; ++channel) {
    call.outputs[kSums].as<float>()[channel] = static_cast<float>(partial.total(channel, 0));
  }
}

}  // namespace snug
