#pragma once

#include "snug/runtime/ranks/peers.h"
#include "snug/train/data/boxes/box_set.h"

namespace snug {

/// COCO's average precision, over boxes of all sizes.
class BoxScore {
 public:
  /// One picture's boxes, of which `found` has the best first.
  void add(int64_t picture, const std::vector<Box>& found, const std::vector<TrueBox>& truth);
  /// Takes in what the other ranks have added.
  void merge(Peers& peers);
  /// For each class, averaged over IoUs of 0.5 to 0.95; NaN for one with no true box.
  std::vector<double> precisions(int64_t classes);

 private:
  static constexpr int kThresholds = 10;

  struct Finding {
    int32_t picture = 0;
    int32_t label = 0;
    float score = 0;  // -1 stands for a true box that is to be found
    // A bit for each threshold.
    uint16_t right = 0;
    uint16_t in_crowd = 0;
  };

  static double average_precision(std::span<const Finding> findings, int64_t true_boxes, int threshold);

  std::vector<Finding> findings_;
};

}  // namespace snug
