#include "snug/train/loop/mask_rows.h"

#include <algorithm>

namespace snug {
namespace {

// The two places of a view's result that a source pixel's centre lies between, and the second one's weight.
struct Between {
  Between(const images::AxisView& axis, int64_t pixel) {
    const auto last = static_cast<double>(axis.count - 1);
    const double forwards = std::clamp((static_cast<double>(pixel) + 0.5) / axis.scale() - 0.5, 0.0, last);
    const double place = axis.reversed ? last - forwards : forwards;
    first = static_cast<int64_t>(place);
    second = std::min(first + 1, axis.count - 1);
    weight = static_cast<float>(place - static_cast<double>(first));
  }
  float blend(float at_first, float at_second) const { return at_first + weight * (at_second - at_first); }

  int64_t first, second;
  float weight;
};

}  // namespace

MaskRows::MaskRows(const Array& logits, int64_t sample)
    : logits_(&logits.values[sample * element_count(logits.shape) / logits.shape[0]]),
      classes_(logits.shape[1]),
      size_(logits.shape[2], logits.shape[3]) {}

void MaskRows::blend_lines(const images::View& view, int64_t y) {
  const Between lines(view.rows, y);
  const int64_t line_step = view.transposed ? 1 : size_.width;
  const int64_t place_step = view.transposed ? size_.width : 1;
  line_.resize(view.columns.count * classes_);
  best_.resize(view.columns.count);
  for (int64_t c = 0; c < classes_; ++c) {
    const float* first = logits_ + c * size_.height * size_.width + lines.first * line_step;
    const float* second = first + (lines.second - lines.first) * line_step;
    for (int64_t place = 0; place < view.columns.count; ++place)
      line_[place * classes_ + c] = lines.blend(first[place * place_step], second[place * place_step]);
  }
  for (int64_t place = 0; place < view.columns.count; ++place) {
    const std::span scores = std::span(line_).subspan(place * classes_, classes_);
    best_[place] = std::ranges::max_element(scores) - scores.begin();
  }
}

int64_t MaskRows::predict(const images::AxisView& columns, int64_t x) const {
  const Between places(columns, x);
  // A class that wins at both ends wins all the way between.
  if (best_[places.first] == best_[places.second]) return best_[places.first];
  const auto score = [&](int64_t c) {
    return places.blend(line_[places.first * classes_ + c], line_[places.second * classes_ + c]);
  };
  int64_t best = 0;
  for (int64_t other = 1; other < classes_; ++other) best = score(other) > score(best) ? other : best;
  return best;
}

}  // namespace snug
