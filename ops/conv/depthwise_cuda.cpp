#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "snug/ops/conv/depthwise.h"
#include "snug/ops/conv/depthwise_kernels.h"
#include "snug/runtime/arithmetic.h"
#include "snug/runtime/cuda/jit.h"

namespace snug::cuda {
namespace {

// The size of the fewest equal parts of at most `most` that cover `total`.
int64_t even_part(int64_t total, int64_t most, int64_t multiple = 1) {
  return round_up(ceil_div(total, ceil_div(total, most)), multiple);
}

// A block's threads along the channels: whole sectors of memory, and as few idle threads as can be.
int64_t lanes_for(int64_t packs, Bytes pack_bytes, int64_t threads) {
  constexpr Bytes kSectorBytes = 32;
  constexpr int64_t kWarp = 32;
  const auto cost = [&](int64_t lanes) {
    const int64_t rows = threads / lanes;
    return static_cast<double>(ceil_div(packs, lanes) * round_up(rows * lanes, kWarp)) / static_cast<double>(rows);
  };
  // Longer runs of memory are worth a few idle threads.
  constexpr double kClearlyLess = 0.92;
  int64_t best = packs < 2 * kWarp && pack_bytes > 4 ? packs : std::min(packs, kWarp);
  for (int64_t lanes = kWarp; lanes * pack_bytes > 2 * kSectorBytes; lanes -= kSectorBytes / pack_bytes) {
    if (lanes < packs && cost(lanes) < kClearlyLess * cost(best)) best = lanes;
  }
  return best;
}

// How patches cover one axis.
//
// With a dilation, a patch takes every so many targets, so that their windows still share sources. Such targets are a
// lattice. Transposed, which taps reach a target depends on its position modulo the stride. A patch holds both cases of
// a plain stride of 2. For any other, each phase has its own blocks, and is a convolution of stride 1 with fewer taps.
struct PatchAxis {
  int64_t targets = 0, sources = 0;  // the two images' extents
  int64_t phases = 1, tap_step = 1;
  int64_t stride = 1;  // within a lattice and a phase
  int64_t lattices = 1, patch = 1, patches = 1, chunk = 1, chunks = 1;
  int64_t span = 1;   // the sources of a patch and a chunk
  int64_t reach = 0;  // transposed, how far back the first window over a target may be
  // The position of the first patch, and the distances from there.
  int64_t first_target = 0, target_step = 1;
  int64_t first_source = 0, source_step = 1, lattice_step = 1, patch_step = 1, chunk_step = 1;
  int64_t most_shift = 0;  // of a phase's sources
  WindowAxis window;

  PatchAxis(const WindowAxis& a, bool transposed, int64_t most_patch, int64_t most_chunk) : window(a) {
    const int common = std::gcd(a.stride, a.dilation);
    const int64_t spacing = a.dilation / common;
    targets = transposed ? a.input : a.output;
    sources = transposed ? a.output : a.input;
    stride = a.stride / common;
    if (transposed) {
      first_target = -(a.padding % a.stride);
      if (a.stride > 2 || (a.stride == 2 && a.dilation > 1)) phases = a.stride, tap_step = std::exchange(stride, 1);
    }
    const int64_t whole = transposed ? stride : 1;  // so that each patch and chunk starts where a window does
    const int64_t count = ceil_div(targets - first_target, phases);
    const int64_t taps = ceil_div(a.kernel, tap_step);
    lattices = std::min(spacing, count);
    patch = even_part(ceil_div(count, spacing), most_patch, whole);
    patches = lattices * ceil_div(ceil_div(count, spacing), patch);
    chunk = taps <= most_chunk ? taps : even_part(taps, most_chunk, whole);
    chunks = ceil_div(taps, chunk);
    target_step = spacing * phases;
    if (transposed) {
      reach = (chunk - 1) / stride;
      span = patch / stride + reach;
      first_source = a.padding / a.stride - reach * spacing;
      source_step = spacing;
      patch_step = patch / stride * spacing;
      chunk_step = -chunk / stride * spacing;
      most_shift = (std::min<int64_t>(tap_step, a.kernel) - 1) * a.dilation / phases;
    } else {
      span = (patch - 1) * stride + chunk;
      first_source = -a.padding;
      source_step = a.dilation;
      lattice_step = a.stride;
      patch_step = patch * spacing * a.stride;
      chunk_step = chunk * a.dilation;
    }
  }

  std::string declare(const char* name) const {
    const int64_t last_patch = patches / lattices - 1;
    const int64_t last_chunk = (chunks - 1) * chunk_step;
    return fmt::format(
        "struct {} {{ static constexpr int kernel = {}, dilation = {}, targets = {}, sources = {}, phases = {}, "
        "tap_step = {}, stride = {}, lattices = {}, patch = {}, patches = {}, chunk = {}, chunks = {}, span = {}, "
        "reach = {}, first_target = {}, target_step = {}, first_source = {}, source_step = {}, lattice_step = {}, "
        "patch_step = {}, chunk_step = {}, last_target = {}, lowest_source = {}, highest_source = {}; }};\n",
        name, window.kernel, window.dilation, targets, sources, phases, tap_step, stride, lattices, patch, patches,
        chunk, chunks, span, reach, first_target, target_step, first_source, source_step, lattice_step, patch_step,
        chunk_step, first_target + lattices * phases - 1 + last_patch * patch * target_step,
        first_source - most_shift + std::min<int64_t>(last_chunk, 0),
        first_source + (lattices - 1) * lattice_step + last_patch * patch_step + std::max<int64_t>(last_chunk, 0));
  }
};

}  // namespace

DepthwiseKernel::DepthwiseKernel(const DepthwisePass& pass, const DepthwiseTiling& tiling) {
  const ConvShape& s = pass.shape;
  const bool transposed = pass.transposed();
  const bool weights = pass.pass == Convolution::Pass::weight_gradient;
  const PatchAxis y(s.y, transposed, tiling.patch.height, tiling.chunk.height);
  const PatchAxis x(s.x, transposed, tiling.patch.width, tiling.chunk.width);
  const int planes = transposed ? s.z.input : s.z.output;

  // A block's filters must fit its shared memory.
  constexpr Bytes kStagedBytes = 32_KiB;
  const Bytes pack_bytes = tiling.channels * size_of(pass.dtype);
  const int64_t packs = pass.channels() / tiling.channels;
  const int64_t fitting = kStagedBytes / (pack_bytes * s.patch() * (transposed ? s.group_outputs() : 1) + 8);
  lanes_ = static_cast<int>(std::min(fitting, lanes_for(packs, pack_bytes, tiling.threads)));
  rows_ = tiling.threads / lanes_;
  blocks_ = tiling.blocks * tiling.waves;
  bands_ = ceil_div(packs, lanes_);
  layers_ = weights ? s.z.kernel * y.chunks * x.chunks : y.phases * x.phases;
  parts_ = weights ? 1 : layers_;
  patches_ = s.samples * planes * y.patches * x.patches;
  sums_ = pass.sums();
  measured_ = pass.measured;

  const char* type = pass.dtype == DType::f16 ? "f16" : pass.dtype == DType::bf16 ? "bf16" : "float";
  source_ = fmt::format(
      "#define WEIGHT_GRADIENT {:d}\n#define GATED {:d}\nusing T = {};\nusing Total = {};\n"
      "constexpr bool kTransposed = {}, kGated = GATED, kMeasured = {};\n"
      "constexpr int kTargetChannels = {}, kSourceChannels = {}, kMultiplier = {}, kChannels = {}, kLanes = {}, "
      "kRows = {}, kBlocks = {}, kRowsAhead = {};\n"
      "struct Z {{ static constexpr int kernel = {}, stride = {}, padding = {}, dilation = {}, targets = {}, "
      "sources = {}; }};\n{}{}{}",
      weights, pass.gated, type, pass.gated ? "float" : type, transposed, pass.measured, pass.channels(),
      transposed ? s.output_channels : s.input_channels, s.group_outputs(), tiling.channels, lanes_, rows_,
      tiling.blocks, tiling.rows_ahead, s.z.kernel, s.z.stride, s.z.padding, s.z.dilation, planes,
      transposed ? s.z.output : s.z.input, y.declare("Y"), x.declare("X"), kDepthwiseKernels);
}

int DepthwiseKernel::run(const Call& call, Context& context) const {
  // Blocks stay for several patches, so that they fetch their filters or add up their sums once.
  const int64_t totals = call.outputs[0].elements();
  int64_t most = std::max<int64_t>(1, context.multiprocessors() * blocks_ / (bands_ * layers_));
  const Bytes part_bytes = totals * size_of(DType::f32) * (measured_ ? 4 : 1);
  if (sums_) most = std::min(most, std::ssize(call.workspace) / (parts_ * part_bytes));
  const int64_t rounds = ceil_div(patches_, most * rows_);
  const int64_t slices = ceil_div(patches_, rounds * rows_);

  Jit& jit = context.library<Jit>();
  const auto launch = [&](const char* kernel, dim3 blocks, dim3 threads, auto... values) {
    std::array arguments{static_cast<void*>(&values)...};
    jit.launch(source_, kernel, blocks, threads, arguments);
  };
  // The last input is a gate's mask, or starts with the number of samples to measure.
  launch("depthwise", dim3(bands_, slices, layers_), dim3(lanes_, rows_), call.outputs.back().data, call.inputs[0].data,
         call.inputs[1].data, call.inputs.back().data, call.workspace.data(), static_cast<unsigned>(patches_));
  const auto parts = static_cast<int>(slices * parts_);
  if (sums_ && !measured_) {
    launch("depthwise_totals", dim3(ceil_div(totals, 8)), dim3(8, 32), call.outputs[0].data, call.workspace.data(),
           parts);
  }
  return parts;
}

}  // namespace snug::cuda
