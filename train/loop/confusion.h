#pragma once

#include "snug/train/loop/loops.h"

namespace snug {

using Confusion = decltype(Metrics::confusion);

/// Counts each label that is not ignored against the class with the largest logit, and returns how many did count.
int64_t tally(const Array& logits, const int64_t* labels, int64_t ignored, Confusion& confusion);

/// Every share follows from the counts.
Metrics metrics_of(Confusion confusion, int64_t classes, double loss);

}  // namespace snug
