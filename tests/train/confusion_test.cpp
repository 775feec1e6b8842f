#include "snug/train/loop/confusion.h"

#include <gtest/gtest.h>

#include <cmath>

namespace snug {
namespace {

TEST(Confusion, ScoresMasksByPixel) {
  // Three classes over four pixels, which are taken for 0, 0, 1 and 2.
  const Array logits{{1, 3, 2, 2}, {9, 9, 0, 0, 0, 0, 9, 0, 0, 0, 0, 9}};
  const std::vector<int64_t> labels{0, 1, 1, 255};
  Confusion confusion;
  EXPECT_EQ(tally(logits, labels.data(), 255, confusion), 3);
  const Metrics metrics = metrics_of(confusion, 3, 0);
  EXPECT_DOUBLE_EQ(metrics.accuracy, 2.0 / 3);
  EXPECT_DOUBLE_EQ(metrics.mean_iou, 0.5);
  EXPECT_EQ(metrics.recall[1], 0.5);
  EXPECT_TRUE(std::isnan(metrics.recall[2]));
}

}  // namespace
}  // namespace snug
