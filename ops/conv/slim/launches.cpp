#include "snug/ops/conv/slim/launches.h"

#include <fmt/format.h>

#include <algorithm>

#include "snug/ops/mma/source.h"
#include "snug/runtime/arithmetic.h"

namespace snug::mma::slim {
namespace {

using Pass = Convolution::Pass;

// The files that the kernels are written in, as CMake has joined them.
constexpr const char* kKernelText =
#include <slim_convolution.inc>
    ;

Spec with_warp_targets(Spec s, int count) {
  // Without groups all columns read the same sources. With them, a cache line's worth keeps the patch small.
  constexpr int kLineOfTargets = 64;
  s.warp_targets = count;
  while (s.block_targets() < std::min(s.target_channels, s.groups == 1 ? s.warps * count : kLineOfTargets))
    s.columns *= 2;
  for (int first = 0; first < s.target_channels; first += count) {
    const int end = ceil_div(std::min(first + count, s.target_channels), s.group_targets()) * s.group_sources();
    s.depth = std::max<int>(s.depth, ceil_div(end - s.first_source(first), 16));
  }
  for (int first = 0; first < s.target_channels; first += count) {
    const int skipped = s.first_source(first) - s.first_source(first / s.block_targets() * s.block_targets());
    s.block_sources = std::max(s.block_sources, skipped + 16 * s.depth);
  }
  return s;
}

std::optional<Spec> untiled(const Convolution& op, DType dtype, int architecture, const Ending& ending) {
  constexpr int kMostPhases = 16;
  const ConvShape& shape = op.shape;
  if (!is_half(dtype) || architecture < (dtype == DType::bf16 ? 80 : 75)) return {};
  if (shape.volumetric() || shape.depthwise() || shape.taps() > kMostSlabs) return {};
  if (shape.pointwise() != ending.any() && !ending.measures) return {};
  if (shape.input_channels % 8 != 0 || shape.output_channels % 8 != 0) return {};
  // Elements are counted in 32 bits.
  if (std::max({shape.input_pixels() * shape.input_channels, shape.output_pixels() * shape.output_channels,
                shape.output_channels * shape.patch()}) > INT32_MAX / 2)
    return {};
  const bool transposed = op.pass == Pass::input_gradient;
  if (transposed && int64_t{shape.y.stride} * shape.x.stride > kMostPhases) return {};
  const Spec whole{.sums_filters = op.pass == Pass::weight_gradient,
                   .bf16 = dtype == DType::bf16,
                   .turing = architecture < 80,
                   .y = axis_of(shape.y, transposed),
                   .x = axis_of(shape.x, transposed),
                   .source_channels = static_cast<int>(transposed ? shape.output_channels : shape.input_channels),
                   .target_channels = static_cast<int>(transposed ? shape.input_channels : shape.output_channels),
                   .groups = static_cast<int>(shape.groups),
                   .ending = ending};
  if (ending.gated && whole.target_channels % 32 != 0) return {};  // its mask travels in words
  const Spec narrow = with_warp_targets(whole, 16);
  if (narrow.taps() * narrow.depth > kMostSlabs) return {};
  if (whole.sums_filters || (whole.target_channels < 32 && !ending.any())) return narrow;
  // More targets for each warp halve the reads of shared memory, if they need no further sources.
  const Spec wide = with_warp_targets(whole, 32);
  constexpr int kMostHeldBesideMoments = 128;
  return wide.depth == narrow.depth && !(ending.measures && wide.held() > kMostHeldBesideMoments) ? wide : narrow;
}

// In channels of pixels that are moved, with a guess at what a tile's barrier costs.
double tiling_cost(const Spec& s) {
  constexpr double kTileCost = 2048;
  const int64_t targets = round_up(s.turns(), s.rows()) * 16 * s.y.phases() * s.x.phases() * s.block_targets();
  return static_cast<double>(s.y.tiles()) * s.x.tiles() *
         (kTileCost + s.y.patch() * s.x.patch() * s.block_sources + static_cast<double>(targets));
}

}  // namespace

bool takes(const Convolution& op, DType dtype, int architecture) {
  return untiled(op, dtype, architecture, {}).has_value();
}

std::optional<Spec> spec_for(const Convolution& op, DType dtype, int architecture, const Ending& ending) {
  constexpr int kMostAnchors = 1024;
  std::optional<Spec> s = untiled(op, dtype, architecture, ending);
  if (!s) return {};
  const Bytes room = s->turing ? 32_KiB : architecture == 90 && !s->light() ? 72_KiB : 48_KiB;
  const auto fits = [&] {
    return int64_t{s->y.patch()} * s->x.patch() <= room / s->source_pitch() && s->stage_bytes() <= room;
  };
  std::optional<Spec> best;
  for (s->y.tile = 1; s->y.tile <= std::min(s->y.targets, kMostAnchors); ++s->y.tile) {
    for (s->x.tile = 1; s->x.tile <= s->x.targets && s->anchors() <= kMostAnchors && fits(); ++s->x.tile) {
      if (!best || tiling_cost(*s) <= tiling_cost(*best)) best = s;
    }
  }
  return best;
}

std::optional<Spec> spec_for_product(const TensorType& sources, const TensorType& targets, bool transposed,
                                     int architecture, const Ending& ending) {
  if (sources.rows() > INT32_MAX) return {};
  const auto rows = static_cast<int>(sources.rows());
  const ConvShape shape{
      {1, {}, {rows, rows}}, (transposed ? targets : sources).channels(), (transposed ? sources : targets).channels()};
  return spec_for({transposed ? Pass::input_gradient : Pass::forward, shape, {}}, sources.dtype, architecture, ending);
}

Axis axis_of(const WindowAxis& axis, bool transposed) {
  return {transposed,
          transposed ? axis.output : axis.input,
          transposed ? axis.input : axis.output,
          axis.kernel,
          axis.stride,
          axis.padding,
          axis.dilation};
}

Bytes slice_bytes(const Spec& spec) { return spec.rows() * size_of(DType::f32) * spec.part_size(); }

Arguments arguments_for(const Spec& spec, const Call& call, int blocks) {
  const Tensor& targets = spec.sums_filters      ? call.inputs[0]
                          : spec.part_size() > 0 ? call.outputs.back()
                                                 : call.outputs[0];
  const Tensor& sources = call.inputs[spec.sums_filters ? 1 : 0];
  Arguments a{.sources = sources.as<uint16_t>(),
              .targets = targets.as<uint16_t>(),
              .filters = call.inputs[1].as<uint16_t>(),
              .parts = reinterpret_cast<float*>(call.workspace.data())};
  a.tiles = static_cast<int>(sources.rows() / spec.y.sources / spec.x.sources) * spec.y.tiles() * spec.x.tiles();
  a.slices = std::clamp(blocks / spec.bands(), 1, a.tiles);
  if (spec.part_size() > 0) a.slices = std::min<int64_t>(a.slices, std::ssize(call.workspace) / slice_bytes(spec));
  return a;
}

std::string source_of(const Spec& s) {
  const auto axis = [](const Axis& a) {
    return fmt::format("{{{}, {}, {}, {}, {}, {}, {}, {}}}", a.transposed, a.sources, a.targets, a.kernel, a.stride,
                       a.padding, a.dilation, a.tile);
  };
  const Ending& e = s.ending;
  const std::string ending = fmt::format("{{{}, {}, {}, {}, {}, {}, {}, {}}}", e.biased, e.adds, e.rectifies, e.capped,
                                         e.gated, axis(e.addend_y), axis(e.addend_x), e.measures);
  const std::string fields =
      fmt::format("s = {{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}};", s.sums_filters, s.bf16, s.turing,
                  axis(s.y), axis(s.x), s.source_channels, s.target_channels, s.groups, ending, s.warps, s.columns,
                  s.warp_targets, s.depth, s.block_sources);
  return source_start(s.bf16, s.turing, false, fields) + fmt::format(R"({}
static_assert(snug::mma::slim::spec().shared_bytes() == {});
extern "C" __global__ void __launch_bounds__({}, {}) {}(const __grid_constant__ snug::mma::slim::Arguments arguments) {{
  snug::mma::slim::run_block(arguments);
}}
)",
                                                                     kKernelText, s.shared_bytes(), s.threads(),
                                                                     s.light() && !s.turing ? 2 : 1, kKernelName);
}

}  // namespace snug::mma::slim
