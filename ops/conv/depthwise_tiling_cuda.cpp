#include <algorithm>
#include <numeric>

#include "snug/ops/conv/depthwise.h"

// The figures are those that ran fastest on an H100. None depends on the number of samples, and nothing is timed, so a
// layer costs one compilation for each pass.
namespace snug::cuda {
namespace {

// The taps that fit a thread's registers beside its patch.
Size2 chunk_of(const ConvShape& s) {
  constexpr int64_t kMost = 50;
  constexpr int64_t kMostInLine = 32;
  constexpr int64_t kMostAcross = 11;
  const int64_t width = std::min<int64_t>(s.x.kernel, s.y.kernel > 1 ? kMostAcross : kMostInLine);
  return {std::min<int64_t>({s.y.kernel, kMost / width, kMostInLine}), width};
}

// Registers that spill make the driver keep a stack for every thread of the card, which costs the budget tens of MiB.
int blocks_without_spills(const DepthwisePass& pass, const DepthwiseTiling& t) {
  constexpr int64_t kRegisters = 1 << 16;
  constexpr int64_t kForIndices = 24;
  const int64_t targets = t.patch.height * t.patch.width;
  const int64_t sources = (t.patch.width + t.chunk.width - 1) * (t.chunk.height > 1 ? 2 : 1);
  const int64_t needed = t.channels * (t.chunk.height * t.chunk.width + targets) + (pass.gated ? 2 * targets : 0) +
                         (pass.measured ? 3 * t.channels + 4 : 0) + sources + kForIndices;
  return static_cast<int>(std::max<int64_t>(1, kRegisters / t.threads / needed));
}

}  // namespace

DepthwiseTiling depthwise_tiling(const DepthwisePass& pass) {
  const ConvShape& s = pass.shape;
  const Size2 chunk = chunk_of(s);
  const int64_t taps = chunk.height * chunk.width;
  const bool small = taps <= 9;
  const int word = static_cast<int>(4 / size_of(pass.dtype));
  DepthwiseTiling tiling{.channels = word, .chunk = chunk};
  if (s.y.kernel == 1 || s.x.kernel == 1) {
    const int64_t length = small ? 8 : 16;
    tiling.patch = s.y.kernel > 1 || s.x.input == 1 ? Size2{length, 1} : Size2{1, length};
    tiling.channels *= small ? 2 : 1;
    tiling.rows_ahead = 16;
  } else if (small && s.z.kernel > 1) {
    tiling.patch = {4, 8};  // wide, as its weights are fetched again for each plane
  } else if (small && !s.strided() && !pass.sums()) {
    tiling.patch = {7, 4};
    tiling.rows_ahead = 9;
  } else if (small) {
    tiling = {2 * word, {4, s.strided() ? 4 : 2}, chunk, 8, 256, 2};
  } else if (taps <= 32 && s.strided() && !pass.transposed()) {
    tiling.patch = 8;
    tiling.blocks = 3;
  } else if (taps <= 32) {
    tiling.patch = s.strided() ? Size2{4, 4} : Size2{7, 2};
    tiling.rows_ahead = 6;
  } else if (taps == s.filter_taps()) {
    tiling = {1, !s.strided() ? 7 : pass.transposed() ? 4 : 8, chunk, 2, 128, 3};
  } else {
    tiling = {word, {4, chunk.width > 9 ? 5 : 7}, chunk, 2, 128, 2};
  }
  // Where there is little to set up and nothing to add up, short-lived blocks keep the memory busiest.
  if (small && !pass.sums()) tiling.waves = 64;

  // Each patch above is in the input's pixels.
  const auto outputs = [&](int64_t inputs, const WindowAxis& axis) {
    return pass.transposed() ? inputs
                             : std::max<int64_t>(1, inputs / (axis.stride / std::gcd(axis.stride, axis.dilation)));
  };
  tiling.patch = {outputs(tiling.patch.height, s.y), outputs(tiling.patch.width, s.x)};
  const bool one_channel = s.group_outputs() > 1 || s.filter_taps() > 1000;  // which leaves room in shared memory
  tiling.channels = one_channel ? 1 : static_cast<int>(std::gcd(tiling.channels, pass.channels()));
  if (!small || s.z.kernel > 1) tiling.blocks = std::min(tiling.blocks, blocks_without_spills(pass, tiling));
  return tiling;
}

}  // namespace snug::cuda
