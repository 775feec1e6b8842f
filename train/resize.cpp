#include "snug/train/resize.h"

#include <algorithm>
#include <cmath>

namespace snug {
namespace {

// Calls `add(output position, input position, weight)` for each tap of a triangle filter along one axis.
template <typename Add>
void for_taps(int64_t from, int64_t to, const Add& add) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const double radius = std::max(1.0, scale);
  for (int64_t out = 0; out < to; ++out) {
    const double centre = (static_cast<double>(out) + 0.5) * scale - 0.5;
    const int64_t begin = std::max<int64_t>(0, static_cast<int64_t>(std::floor(centre - radius)) + 1);
    const int64_t end = std::min<int64_t>(from, static_cast<int64_t>(std::ceil(centre + radius)));
    const auto weight = [&](int64_t in) { return 1 - std::abs(static_cast<double>(in) - centre) / radius; };
    double total = 0;
    for (int64_t in = begin; in < end; ++in) total += weight(in);
    for (int64_t in = begin; in < end; ++in) add(out, in, static_cast<float>(weight(in) / total));
  }
}

}  // namespace

void resize_plane(std::span<const float> source, Size2 from, std::span<float> target, Size2 to) {
  std::vector<float> widened(from.height * to.width);
  for_taps(from.width, to.width, [&](int64_t out, int64_t in, float weight) {
    for (int64_t row = 0; row < from.height; ++row)
      widened[row * to.width + out] += weight * source[row * from.width + in];
  });
  std::fill(target.begin(), target.end(), 0.0F);
  for_taps(from.height, to.height, [&](int64_t out, int64_t in, float weight) {
#pragma omp simd
    for (int64_t i = 0; i < to.width; ++i) target[out * to.width + i] += weight * widened[in * to.width + i];
  });
}

}  // namespace snug
