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

TEST(Confusion, EnlargesLogitsBilinearlyToAMaskThatMayBeTurned) {
  // Class 1 leads by 1 on the left and trails by 3 on the right, so it wins the first 3 of 8 pixels.
  const Array logits{{1, 2, 1, 2}, {0, 0, 1, -3}};
  const std::vector<int64_t> labels{1, 1, 1, 0, 0, 0, 0, 255};
  const Confusion expected{{{0, 0}, 4}, {{1, 1}, 3}};
  Confusion upright;
  MaskTally(logits, 0, 255, upright).add_row(images::View::whole({1, 8}, {1, 2}), 0, labels);
  EXPECT_EQ(upright, expected);

  images::View view = images::View::whole({8, 1}, {2, 1});
  view.transposed = view.rows.reversed = true;
  Confusion turned;
  MaskTally rows(logits, 0, 255, turned);
  for (int64_t y = 0; y < 8; ++y) rows.add_row(view, y, {&labels[7 - y], 1});
  EXPECT_EQ(turned, expected);
}

}  // namespace
}  // namespace snug
