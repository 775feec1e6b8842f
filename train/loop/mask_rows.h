#pragma once

#include "snug/train/data/resize.h"

namespace snug {

/// One sample's classes at its picture's own size, to which its logits are enlarged bilinearly a row at a time.
class MaskRows {
 public:
  /// `logits` are [samples,classes,height,width], and must outlive it.
  MaskRows(const Array& logits, int64_t sample);

  int64_t classes() const { return classes_; }
  /// Goes to a row of the picture. `view` is of the whole picture.
  void blend_lines(const images::View& view, int64_t y);
  int64_t predict(const images::AxisView& columns, int64_t x) const;

 private:
  const float* logits_;
  int64_t classes_;
  Size2 size_;
  std::vector<float> line_;    // the logits along the row: [places,classes]
  std::vector<int64_t> best_;  // by place
};

}  // namespace snug
