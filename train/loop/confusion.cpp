#include "snug/train/loop/confusion.h"

#include <algorithm>
#include <cmath>

#include "snug/runtime/fail.h"

namespace snug {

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
    : rows_(logits, sample), ignored_(ignored), confusion_(confusion) {}

void MaskTally::add_row(const images::View& view, int64_t y, std::span<const int64_t> labels) {
  rows_.blend_lines(view, y);
  auto cell = confusion_.end();
  for (int64_t x = 0; x < std::ssize(labels); ++x) {
    if (labels[x] == ignored_) continue;
    if (labels[x] >= rows_.classes())
      reject("a mask holds the class {}, but the model has {} classes", labels[x], rows_.classes());
    const std::pair pair(labels[x], rows_.predict(view.columns, x));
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
    const double either = labelled[c] + predicted[c] - found[c];
    metrics.iou.push_back(either > 0 ? found[c] / either : NAN);
    if (either == 0) continue;
    metrics.mean_iou += metrics.iou.back();
    ++present;
  }
  metrics.accuracy /= static_cast<double>(std::max<int64_t>(1, metrics.samples));
  metrics.mean_iou /= std::max(1.0, present);
  return metrics;
}

}  // namespace snug
