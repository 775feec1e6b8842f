#include "snug/train/data/resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace snug::images {
namespace {

int64_t floor_of(double value) { return static_cast<int64_t>(std::floor(value)); }
int64_t ceil_of(double value) { return static_cast<int64_t>(std::ceil(value)); }

void blend(float a, std::span<const float> x, float b, std::span<const float> y, std::span<float> result) {
#pragma omp simd
  for (size_t i = 0; i < result.size(); ++i) result[i] = a * x[i] + b * y[i];
}

}  // namespace

Resizer::Taps::Taps(const AxisView& axis) : first(axis.count), last(axis.count) {
  const double radius = std::max(1.0, axis.scale());
  const auto centre = [&](int64_t out) {
    return axis.first + (static_cast<double>(axis.offset + out) + 0.5) * axis.scale() - 0.5;
  };
  for (int64_t out = 0; out < axis.count; ++out) {
    const int64_t lowest = floor_of(centre(out) - radius) + 1;
    first[out] = std::max(floor_of(axis.first), lowest);
    // Rounding must not add a tap: enlarging keeps only two rows.
    last[out] =
        std::min({ceil_of(axis.first + axis.length), ceil_of(centre(out) + radius), lowest + ceil_of(2 * radius)});
    width = std::max(width, last[out] - first[out]);
  }
  begin = first.front();
  end = last.back();
  weights.resize(axis.count * width);
  for (int64_t out = 0; out < axis.count; ++out) {
    const auto height = [&](int64_t in) { return radius - std::abs(static_cast<double>(in) - centre(out)); };
    double total = 0;
    for (int64_t in = first[out]; in < last[out]; ++in) total += height(in);
    for (int64_t in = first[out]; in < last[out]; ++in)
      weights[out * width + in - first[out]] = static_cast<float>(height(in) / total);
  }
}

Resizer::Resizer(const View& view, int channels, const Canvas& canvas, bool whole_levels)
    : view_(view),
      channels_(channels),
      canvas_(canvas),
      rows_(view.rows),
      columns_(view.columns),
      whole_levels_(whole_levels),
      // The last pixel's unused taps, and its vector's fourth lane, lie past the row.
      wide_((columns_.end - columns_.begin + columns_.width) * channels + 1),
      above_(view.columns.count * channels),
      below_(above_),
      lines_{above_, above_, above_} {}

void Resizer::add_row(const uint8_t* pixels) {
  std::copy_n(pixels, (columns_.end - columns_.begin) * channels_, wide_.begin());
  add_wide_row();
}

void Resizer::add_row(std::span<const float> levels) {
  whole_levels_ = whole_levels_ && std::ranges::all_of(levels, [](float level) { return level == std::floor(level); });
  std::ranges::copy(levels, wide_.begin());
  add_wide_row();
}

void Resizer::add_wide_row() {
  std::swap(above_, below_);
  resize_across(below_);
  round(below_);
  view_.rows.scale() > 1 ? shrink() : enlarge();
  ++input_;
}

// Each source row adds to the sums of the two or three outputs that it touches.
void Resizer::shrink() {
  for (int64_t out = output_; out < view_.rows.count && rows_.first[out] <= input_; ++out) {
    std::vector<float>& sums = lines_[out % lines_.size()];
    const float weight = rows_.weight(out, input_);
    blend(1, sums, weight, below_, sums);
    if (rows_.last[out] > input_ + 1) continue;
    write_line(sums);
    std::ranges::fill(sums, 0.0F);
  }
}

// Each output blends this row with the one before.
void Resizer::enlarge() {
  while (output_ < view_.rows.count && rows_.last[output_] == input_ + 1) {
    const float weight = rows_.weight(output_, input_);
    blend(1 - weight, above_, weight, below_, lines_[0]);
    write_line(lines_[0]);
  }
}

void Resizer::round(std::vector<float>& levels) const {
  if (!whole_levels_) return;
  for (float& level : levels) level = std::floor(level + 0.5F);
}

void Resizer::resize_across(std::vector<float>& planes) {
  using Pixel = float __attribute__((vector_size(16)));
  const int64_t count = view_.columns.count;
  const auto run = [&]<int Channels>(auto taps) {
    for (int64_t out = 0; out < count; ++out) {
      const float* source = &wide_[(columns_.first[out] - columns_.begin) * Channels];
      const float* weights = &columns_.weights[out * taps];
      Pixel sum{};
      for (int64_t tap = 0; tap < taps; ++tap) {
        Pixel pixel{source[tap * Channels]};
        if (Channels > 1) std::memcpy(&pixel, source + tap * Channels, sizeof(pixel));
        sum += weights[tap] * pixel;
      }
      float* target = &planes[view_.columns.reversed ? count - 1 - out : out];
      for (int channel = 0; channel < Channels; ++channel) target[channel * count] = sum[channel];
    }
  };
  if (channels_ == 1) return run.operator()<1>(columns_.width);
  // A short filter costs more to loop over than to apply.
  switch (columns_.width) {
    case 2: return run.operator()<3>(std::integral_constant<int64_t, 2>());
    case 3: return run.operator()<3>(std::integral_constant<int64_t, 3>());
    case 4: return run.operator()<3>(std::integral_constant<int64_t, 4>());
    default: return run.operator()<3>(columns_.width);
  }
}

void Resizer::write_line(std::vector<float>& line) {
  round(line);
  canvas_.write_line(view_.rows.reversed ? view_.rows.count - 1 - output_ : output_, view_.transposed, line);
  ++output_;
}

}  // namespace snug::images
