#pragma once

#include "snug/train/data/resize.h"
#include "snug/train/loop/loops.h"

namespace snug {

using Confusion = decltype(Metrics::confusion);

/// Counts each label that is not ignored against the class with the largest logit, and returns how many did count.
int64_t tally(const Array& logits, const int64_t* labels, int64_t ignored, Confusion& confusion);

/// Counts the rows of a mask at its own size against one sample's logits, which are enlarged bilinearly to it.
class MaskTally {
 public:
  /// `logits` are [samples,classes,height,width], and must outlive it.
  MaskTally(const Array& logits, int64_t sample, int64_t ignored, Confusion& confusion);

  /// `view` is of the whole mask.
  void add_row(const images::View& view, int64_t y, std::span<const int64_t> labels);

 private:
  void blend_lines(const images::View& view, int64_t y);
  int64_t predict(const images::AxisView& columns, int64_t x) const;

  const float* logits_;
  int64_t classes_;
  Size2 size_;
  int64_t ignored_;
  Confusion& confusion_;
  std::vector<float> line_;    // the logits along the row: [places,classes]
  std::vector<int64_t> best_;  // by place
};

/// Every share follows from the counts.
Metrics metrics_of(Confusion confusion, int64_t classes, double loss);

}  // namespace snug
