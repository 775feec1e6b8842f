#pragma once

#include "snug/train/loop/loops.h"
#include "snug/train/loop/mask_rows.h"

namespace snug {

using Confusion = decltype(Metrics::confusion);

/// Counts each label that is not ignored against the class with the largest logit, and returns how many did count.
int64_t tally(const Array& logits, const int64_t* labels, int64_t ignored, Confusion& confusion);

/// Counts the rows of a mask at its own size against one sample's logits.
class MaskTally {
 public:
  /// `logits` are [samples,classes,height,width], and must outlive it.
  MaskTally(const Array& logits, int64_t sample, int64_t ignored, Confusion& confusion);

  /// `view` is of the whole mask.
  void add_row(const images::View& view, int64_t y, std::span<const int64_t> labels);

 private:
  MaskRows rows_;
  int64_t ignored_;
  Confusion& confusion_;
};

/// Every share follows from the counts.
Metrics metrics_of(Confusion confusion, int64_t classes, double loss);

}  // namespace snug
