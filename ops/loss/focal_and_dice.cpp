#include <cmath>
#include <numeric>

#include "snug/ops/checks.h"
#include "snug/ops/training.h"

namespace snug {
namespace {

Value one_hot_like(Value logits, Value labels, int64_t ignored_label, const char* name, size_t least_rank) {
  checked("", name, {logits, labels}, [&] {
    Shape expected = logits.shape();
    if (expected.size() < least_rank)
      reject("needs logits of {} axes or more, not {}", least_rank, to_string(expected));
    expected.erase(expected.begin() + 1);
    if (labels.shape() != expected)
      reject("the labels {} do not fit the logits {}", to_string(labels.shape()), to_string(logits.shape()));
  });
  return one_hot(labels, logits.shape()[1], 1, ignored_label);
}

}  // namespace

Value focal_loss(Value logits, Value labels, float gamma, const CrossEntropyOptions& options) {
  Value target = one_hot_like(logits, labels, options.ignored_label, "focal_loss", 2);
  Shape by_class(logits.shape().size() - 1, 1);
  by_class[0] = logits.shape()[1];
  checked("", "focal_loss", {logits}, [&] {
    if (!(gamma >= 0) || !std::isfinite(gamma)) reject("gamma must be a number that is 0 or more, not {}", gamma);
    if (options.label_smoothing != 0) reject("takes no label smoothing");
    for (const float weight : options.class_weights) {
      if (!(weight >= 0) || !std::isfinite(weight)) reject("a class's weight must be 0 or more, not {}", weight);
    }
  });
  const Value surprise = -sum(where(target, log_softmax(logits), 0), {1});
  if (!options.class_weights.empty())
    target = target * Graph::of(logits).root().constant(by_class, options.class_weights);
  const Value weight = sum(target, {1});
  // Below a gamma of 1 the slope is infinite where the model is certain.
  return sum(weight * pow(clamp(1 - exp(-surprise), 1e-12), gamma) * surprise) / clamp(sum(weight), 1e-12);
}

Value dice_loss(Value logits, Value labels, int64_t ignored_label) {
  const Value target = one_hot_like(logits, labels, ignored_label, "dice_loss", 3);
  std::vector<int> places(logits.shape().size() - 2);
  std::iota(places.begin(), places.end(), 2);
  const Value shares = softmax(logits) * sum(target, {1}, true);
  return 1 - mean((2 * sum(shares * target, places) + 1) / (sum(shares + target, places) + 1));
}

}  // namespace snug
