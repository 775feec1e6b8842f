#include "snug/ops/conv/slim/launches.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "snug/ops/mma/source.h"
#include "snug/runtime/arithmetic.h"

namespace snug::mma::slim {
namespace {

using Pass = Convolution::Pass;

// The files that the kernels are written in, as CMake has joined them.
constexpr const char* kKernelText =
#include <slim_convolution.inc>
    ;

Axis axis_of(const WindowAxis& axis, bool transposed) {
  return {transposed,
          transposed ? axis.output : axis.input,
          transposed ? axis.input : axis.output,
          axis.kernel,
          axis.stride,
          axis.padding,
          axis.dilation};
}

Spec with_warp_targets(Spec s, int count) {
  constexpr int kLineOfTargets = 64;
  s.warp_targets = count;
  while (s.block_targets() < std::min(s.target_channels, kLineOfTargets)) s.columns *= 2;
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

std::optional<Spec> untiled(const Convolution& op, DType dtype, int architecture) {
  constexpr int kMostPhases = 16;
  const ConvShape& shape = op.shape;
  if (!is_half(dtype) || architecture < (dtype == DType::bf16 ? 80 : 75)) return {};
  if (shape.volumetric() || shape.pointwise() || shape.depthwise() || shape.taps() > kMostSlabs) return {};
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
                   .groups = static_cast<int>(shape.groups)};
  const Spec narrow = with_warp_targets(whole, 16);
  if (narrow.taps() * narrow.depth > kMostSlabs) return {};
  if (whole.sums_filters || whole.target_channels < 32) return narrow;
  // More targets for each warp halve the reads of shared memory, if they need no further sources.
  const Spec wide = with_warp_targets(whole, 32);
  return wide.depth == narrow.depth ? wide : narrow;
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
  return untiled(op, dtype, architecture).has_value();
}

std::optional<Spec> spec_for(const Convolution& op, DType dtype, int architecture) {
  constexpr int kMostAnchors = 1024;
  std::optional<Spec> s = untiled(op, dtype, architecture);
  if (!s) return {};
  const Bytes room = s->turing ? 32_KiB : 48_KiB;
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

Bytes slice_bytes(const Spec& spec) {
  return spec.sums_filters ? spec.rows() * size_of(DType::f32) * spec.weights() : 0;
}

Arguments arguments_for(const Spec& spec, const Call& call, int blocks) {
  const Tensor& first = call.inputs[0];
  const Tensor& second = call.inputs[1];
  Arguments a = spec.sums_filters
                    ? Arguments{.sources = second.as<uint16_t>(),
                                .targets = first.as<uint16_t>(),
                                .parts = reinterpret_cast<float*>(call.workspace.data())}
                    : Arguments{first.as<uint16_t>(), call.outputs[0].as<uint16_t>(), second.as<uint16_t>()};
  a.tiles = static_cast<int>(first.shape[0]) * spec.y.tiles() * spec.x.tiles();
  a.slices = std::clamp(blocks / spec.bands(), 1, a.tiles);
  if (spec.sums_filters) a.slices = std::min<int64_t>(a.slices, std::ssize(call.workspace) / slice_bytes(spec));
  return a;
}

std::string source_of(const Spec& s) {
  const auto axis = [](const Axis& a) {
    return fmt::format("{{{}, {}, {}, {}, {}, {}, {}, {}}}", a.transposed, a.sources, a.targets, a.kernel, a.stride,
                       a.padding, a.dilation, a.tile);
  };
  const std::string fields = fmt::format("s = {{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}};", s.sums_filters,
                                         s.bf16, s.turing, axis(s.y), axis(s.x), s.source_channels, s.target_channels,
                                         s.groups, s.warps, s.columns, s.warp_targets, s.depth, s.block_sources);
  return source_start(s.bf16, s.turing, fields) + fmt::format(R"({}
static_assert(snug::mma::slim::spec().shared_bytes() == {});
extern "C" __global__ void __launch_bounds__({}, {}) {}(const __grid_constant__ snug::mma::slim::Arguments arguments) {{
  snug::mma::slim::run_block(arguments);
}}
)",
                                                              kKernelText, s.shared_bytes(), s.threads(),
                                                              s.held() <= kMostHeld / 2 && !s.turing ? 2 : 1,
                                                              kKernelName);
}

}  // namespace snug::mma::slim
