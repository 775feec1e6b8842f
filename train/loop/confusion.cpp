#include "snug/train/loop/confusion.h"

#include <algorithm>
#include <cmath>

#include "snug/runtime/fail.h"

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

int64_t tally(const Array& logits, const int64_t* labels, int64_t ignored, Confusion& confusion) {
  if (logits.values.empty()) return 0;
  const int64_t classes = logits.shape[1];
  const int64_t plane = std::ssize(logits.values) / logits.shape[0] / classes;
  int64_t counted = 0;
  for (int64_t i = 0; i < logits.shape[0] * plane; ++i) {
    if (labels[i] == ignored) continue;
    const float* scores = &logits.values[i / plane * classes * plane + i % plane];
    int64_t best = 0;
    for (int64_t other = 1; other < classes; ++other)
      best = scores[other * plane] > scores[best * plane] ? other : best;
    ++confusion[{labels[i], best}];
    ++counted;
  }
  return counted;
}

MaskTally::MaskTally(const Array& logits, int64_t sample, int64_t ignored, Confusion& confusion)
    : logits_(&logits.values[sample * element_count(logits.shape) / logits.shape[0]]),
      classes_(logits.shape[1]),
      size_(logits.shape[2], logits.shape[3]),
      ignored_(ignored),
      confusion_(confusion) {}

void MaskTally::blend_lines(const images::View& view, int64_t y) {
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

int64_t MaskTally::predict(const images::AxisView& columns, int64_t x) const {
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

void MaskTally::add_row(const images::View& view, int64_t y, std::span<const int64_t> labels) {
  blend_lines(view, y);
  auto cell = confusion_.end();
  for (int64_t x = 0; x < std::ssize(labels); ++x) {
    if (labels[x] == ignored_) continue;
    if (labels[x] >= classes_) reject("a mask holds the class {}, but the model has {} classes", labels[x], classes_);
    const std::pair pair(labels[x], predict(view.columns, x));
    if (cell == confusion_.end() || cell->first != pair) cell = confusion_.try_emplace(pair).first;
    ++cell->second;
  }
}

Metrics metrics_of(Confusion confusion, int64_t classes, double loss) {
  Metrics metrics{.loss = loss, .confusion = std::move(confusion)};
  std::vector<double> found(classes);
  std::vector<double> labelled(classes);
  std::vector<double> predicted(classes);
  for (const auto& [pair, count] : metrics.confusion) {
    metrics.samples += count;
    labelled.at(pair.first) += static_cast<double>(count);
    predicted.at(pair.second) += static_cast<double>(count);
    if (pair.first == pair.second) found[pair.first] = static_cast<double>(count);
  }
  double present = 0;
  for (int64_t c = 0; c < classes; ++c) {
    metrics.accuracy += found[c];
    metrics.recall.push_back(labelled[c] > 0 ? found[c] / labelled[c] : NAN);
    if (labelled[c] + predicted[c] == 0) continue;
    metrics.mean_iou += found[c] / (labelled[c] + predicted[c] - found[c]);
    ++present;
  }
  metrics.accuracy /= static_cast<double>(std::max<int64_t>(1, metrics.samples));
  metrics.mean_iou /= std::max(1.0, present);
  return metrics;
}

}  // namespace snug
