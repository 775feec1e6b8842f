#include <algorithm>
#include <cmath>
#include <span>

#include "snug/import/aten/table.h"
#include "snug/ops/dense.h"
#include "snug/runtime/fail.h"

namespace snug::pt2 {
namespace {

struct Resampling {
  bool nearest = false;
  bool exact = false;  // for nearest: from the pixels' centres
  bool cubic = false;
  bool antialias = false;
  bool align_corners = false;

  // A source pixel's weight at that distance.
  double filter(double distance) const {
    const double d = std::abs(distance);
    const double a = antialias ? -0.5 : -0.75;
    if (!cubic) return std::max(0.0, 1 - d);
    return d < 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : d < 2 ? (((d - 5) * d + 8) * d - 4) * a : 0;
  }
};

// One result's weights. `step` is how many source pixels it spans.
void fill_weights(const Resampling& how, int64_t place, double step, std::span<double> weights) {
  const int64_t last = std::ssize(weights) - 1;
  const auto i = static_cast<double>(place);
  if (how.nearest) {
    const float source = static_cast<float>(how.exact ? i + 0.5 : i) * static_cast<float>(step);
    weights[std::min(static_cast<int64_t>(source), last)] = 1;
    return;
  }
  const double centre = how.align_corners && !how.antialias ? i * step : (i + 0.5) * step - 0.5;
  const double width = how.antialias ? std::max(step, 1.0) : 1;
  double total = 0;
  for (auto source = static_cast<int64_t>(centre - 2 * width - 1);
       source <= static_cast<int64_t>(centre + 2 * width + 1); ++source) {
    if (how.antialias && (source < 0 || source > last)) continue;
    const double weight = how.filter((static_cast<double>(source) - centre) / width);
    weights[std::clamp<int64_t>(source, 0, last)] += weight;
    total += weight;
  }
  for (double& weight : weights) weight /= total;
}

// The factor that the user gave, which PyTorch prefers to the ratio of the sizes. 0 if none.
double given_scale(const Call& call, int side, int sides) {
  if (const Argument* all = call.statement.find("scale_factors"))
    return side < std::ssize(all->numbers) ? all->numbers[side].value : 0;
  return call.real(sides == 1 ? "scales" : std::string("scales_") + "dhw"[3 - sides + side], 0);
}

Tensor resampled(const Call& call) {
  const std::string& op = call.statement.op;
  const auto named = [&](const char* part) { return op.find(part) != std::string::npos; };
  const Resampling how{named("nearest"), named("exact"), named("cubic"), named("_aa"), call.flag("align_corners")};
  Tensor x = call[0];
  const Shape& size = call.shape();
  const int sides = x.rank() - 2;
  if (sides < 1 || sides > 3 || std::ssize(size) != x.rank())
    reject("{} is no signal, image or volume", to_string(x.shape));

  std::vector<double> steps;
  bool plain = !how.exact && !how.cubic && !how.antialias;
  for (int axis = 2; axis < x.rank(); ++axis) {
    const auto from = static_cast<double>(x.shape[axis]);
    const auto to = static_cast<double>(size[axis]);
    const double scale = given_scale(call, axis - 2, sides);
    if (scale > 0 && !(std::abs(scale * from - to) <= 1)) reject("its scale does not fit its result");
    steps.push_back(how.align_corners                        ? (from - 1) / std::max(to - 1, 1.0)
                    : scale > 0 && (from != to || how.cubic) ? 1 / scale
                                                             : from / to);
    plain &= how.align_corners || static_cast<float>(steps.back()) == static_cast<float>(from / to);
  }
  if (plain) {
    const Interpolation mode = how.nearest ? Interpolation::nearest : Interpolation::linear;
    return on_planes(x, sides, size, [&](Value planes) {
      if (sides == 1) return resize1d(planes, {size[2], mode, how.align_corners});
      if (sides == 2) return resize(planes, {{size[2], size[3]}, mode, how.align_corners});
      return resize3d(planes, {{size[2], size[3], size[4]}, mode, how.align_corners});
    });
  }
  for (int axis = 2; axis < x.rank(); ++axis) {
    const int64_t extent = x.shape[axis];
    if (static_cast<double>(extent) * static_cast<double>(size[axis]) > kMostConstantElements)
      reject("its sides are too long");
    std::vector<double> weights(size[axis] * extent);
    for (int64_t place = 0; place < size[axis]; ++place)
      fill_weights(how, place, steps[axis - 2], std::span(weights).subspan(place * extent, extent));
    x = mix_along(x, axis, std::move(weights));
  }
  return x;
}

}  // namespace

void add_resampling(Table& table) {
  table.add(
      "upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d "
      "_upsample_nearest_exact3d "
      "upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d _upsample_bilinear2d_aa "
      "_upsample_bicubic2d_aa",
      resampled);
}

}  // namespace snug::pt2
