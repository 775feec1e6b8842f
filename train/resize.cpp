#include "snug/train/resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace snug {
namespace {

int64_t floor_of(double value) { return static_cast<int64_t>(std::floor(value)); }
int64_t ceil_of(double value) { return static_cast<int64_t>(std::ceil(value)); }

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

Resizer::Resizer(const View& view, int channels, const Canvas& canvas)
    : view_(view),
      channels_(channels),
      canvas_(canvas),
      rows_(view.rows),
      columns_(view.columns),
      row_values_((columns_.end - columns_.begin) * channels),
      line_(view.columns.count * channels) {
  // The last pixel's unused taps, and its vector's fourth lane, lie past the row.
  for (auto& row : wide_) row.resize(row_values_ + columns_.width * channels + 1);
  for (auto& row : narrow_) row.resize(line_.size());
}

// Resizing across a row is the slow direction, so it is done to the source's rows or the canvas's, whichever are fewer.
void Resizer::add_row(const uint8_t* pixels) {
  view_.rows.scale() > 1 ? shrink(pixels) : enlarge(pixels);
  ++input_;
}

// Each source row adds to the sums of the two or three outputs that it touches.
void Resizer::shrink(const uint8_t* pixels) {
  const int64_t count = row_values_;
  for (int64_t out = output_; out < view_.rows.count && rows_.first[out] <= input_; ++out) {
    std::vector<float>& row = wide_[out % wide_.size()];
    float* sums = row.data();
    const float weight = rows_.weight(out, input_);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) sums[i] += weight * static_cast<float>(pixels[i]);
    if (rows_.last[out] > input_ + 1) continue;
    resize_across(sums, line_.data());
    write_line();
    std::ranges::fill(row, 0.0F);
  }
}

// Each output blends this row with the one before.
void Resizer::enlarge(const uint8_t* pixels) {
  std::copy_n(pixels, row_values_, wide_[0].begin());
  std::swap(narrow_[0], narrow_[1]);
  resize_across(wide_[0].data(), narrow_[1].data());
  while (output_ < view_.rows.count && rows_.last[output_] == input_ + 1) {
    const float weight = rows_.weight(output_, input_);
    std::ranges::transform(narrow_[0], narrow_[1], line_.begin(),
                           [=](float above, float below) { return (1 - weight) * above + weight * below; });
    write_line();
  }
}

void Resizer::resize_across(const float* pixels, float* planes) const {
  using Pixel = float __attribute__((vector_size(16)));
  const int64_t count = view_.columns.count;
  const auto run = [&]<int Channels>() {
    for (int64_t out = 0; out < count; ++out) {
      const float* source = pixels + (columns_.first[out] - columns_.begin) * Channels;
      const float* weights = &columns_.weights[out * columns_.width];
      Pixel sum{};
      for (int64_t tap = 0; tap < columns_.width; ++tap) {
        Pixel pixel{source[tap * Channels]};
        if (Channels > 1) std::memcpy(&pixel, source + tap * Channels, sizeof(pixel));
        sum += weights[tap] * pixel;
      }
      float* target = planes + (view_.columns.reversed ? count - 1 - out : out);
      for (int channel = 0; channel < Channels; ++channel) target[channel * count] = sum[channel];
    }
  };
  channels_ == 1 ? run.operator()<1>() : run.operator()<3>();
}

void Resizer::write_line() {
  canvas_.write_line(view_.rows.reversed ? view_.rows.count - 1 - output_ : output_, view_.transposed, line_);
  ++output_;
}

}  // namespace snug
