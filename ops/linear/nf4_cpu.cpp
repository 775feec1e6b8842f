#include <algorithm>
#include <cmath>
#include <limits>

#include "snug/ops/cpu/segment.h"
#include "snug/ops/linear/nf4.h"
#include "snug/runtime/arithmetic.h"

namespace snug {
namespace {

Nf4Block pack_block(std::span<const float> given) {
  std::array<float, kNf4Block> values{};
  std::ranges::copy(given, values.begin());
  Nf4Block block{};
  // A NaN becomes the scale, so that it shows in the loss.
  for (const float value : values) block.scale = std::isnan(value) ? value : std::max(block.scale, std::abs(value));
  const float inverse = 1 / std::max(block.scale, std::numeric_limits<float>::min());
  std::array<uint32_t, kNf4Block> levels{};
  for (size_t level = 1; level < kNf4Levels.size(); ++level) {
    const float midway = (kNf4Levels[level - 1] + kNf4Levels[level]) / 2;
    for (size_t i = 0; i < values.size(); ++i) levels[i] += values[i] * inverse > midway ? 1 : 0;
  }
  for (size_t i = 0; i < levels.size(); ++i) block.words[i / 8] |= levels[i] << 4 * (i % 8);
  return block;
}

}  // namespace

void pack_nf4(std::span<const float> values, Nf4Block* blocks) {
  cpu::parallel_for(ceil_div(std::ssize(values), kNf4Block), 256, [&](int64_t first, int64_t count) {
    for (int64_t i = first; i < first + count; ++i)
      blocks[i] = pack_block(values.subspan(i * kNf4Block, std::min(kNf4Block, std::ssize(values) - i * kNf4Block)));
  });
}

void unpack_nf4(const Nf4Block* blocks, std::span<float> values) {
  for (size_t i = 0; i < values.size(); ++i) {
    const Nf4Block& block = blocks[i / kNf4Block];
    values[i] = kNf4Levels[block.words[i % kNf4Block / 8] >> 4 * (i % 8) & 15] * block.scale;
  }
}

void Dequantize::run_cpu(const Call& call) const {
  const Tensor& out = call.outputs[0];
  cpu::parallel_for(call.inputs[0].rows(), 512, [&](int64_t block, int64_t blocks) {
    cpu::Segment result(out);
    const int64_t begin = block * kNf4Block;
    cpu::for_segments(begin, std::min(blocks * kNf4Block, out.elements() - begin), [&](int64_t first, int64_t count) {
      unpack_nf4(call.inputs[0].as<Nf4Block>() + first / kNf4Block, {result.target(first), static_cast<size_t>(count)});
      result.store(first, count);
    });
  });
}

}  // namespace snug
