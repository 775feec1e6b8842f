#include "snug/train/loop/confusion.h"

#include <algorithm>
#include <cmath>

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
