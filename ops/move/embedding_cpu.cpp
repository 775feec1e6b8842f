#include "snug/ops/cpu/segment.h"
#include "snug/ops/linear/matrices.h"
#include "snug/ops/move/embedding.h"
#include "snug/ops/optimizer/state_writes.h"

namespace snug {

void Embedding::run_cpu(const Call& call) const {
  const Tensor& table = call.inputs[0];
  const Tensor& out = call.outputs[0];
  const int64_t features = table.channels();
  const Bytes row_bytes = features * size_of(out.dtype);
  cpu::parallel_for(out.rows(), 64, [&](int64_t first, int64_t count) {
    for (int64_t token = first; token < first + count; ++token) {
      const int64_t id = call.inputs[1].as<int32_t>()[token];
      if (id >= 0 && id < table.shape[0]) {
        cpu::convert(table.data + id * features * size_of(table.dtype), table.dtype, out.data + token * row_bytes,
                     out.dtype, features);
      } else {
        std::memset(out.data + token * row_bytes, 0, row_bytes);
      }
    }
  });
}

void EmbeddingGradient::run_cpu(const Call& call) const {
  const Tensor& dy = call.inputs[form.accumulates ? 1 : 0];
  const int32_t* ids = call.inputs[form.accumulates ? 2 : 1].as<int32_t>();
  const Tensor& out = call.outputs[0];
  if (!form.accumulates || call.inputs.back().as<Carry::Factors>()->of_state == 0)
    std::memset(out.data, 0, out.bytes());
  const int64_t tokens = dy.rows();
  const int64_t features = dy.channels();
  // Each task has a band of the features to itself.
  cpu::parallel_for(features, 64, [&](int64_t feature, int64_t count) {
    cpu::Segment incoming(dy);
    for (int64_t slice = 0; slice < form.slices; ++slice) {
      for (int64_t token = tokens * slice / form.slices; token < tokens * (slice + 1) / form.slices; ++token) {
        if (ids[token] < 0 || ids[token] >= form.count || ids[token] == form.padding) continue;
        const float* values = incoming.load(token * features + feature, count);
        float* sums = out.as<float>() + (slice * form.count + ids[token]) * features + feature;
        for (int64_t i = 0; i < count; ++i) sums[i] += values[i];
      }
    }
  });
}

}  // namespace snug
