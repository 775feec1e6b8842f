#include "snug/train/loop/box_score.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <tuple>

#include "snug/train/data/boxes/locations.h"

namespace snug {

void BoxScore::add(int64_t picture, const std::vector<Box>& found, const std::vector<TrueBox>& truth) {
  const auto finding = [&](const Box& box, float score) -> Finding& {
    return findings_.emplace_back(Finding{static_cast<int32_t>(picture), static_cast<int32_t>(box.label), score});
  };
  for (const TrueBox& own : truth) {
    if (!own.crowd) finding(own.box, -1);
  }
  std::vector<uint16_t> taken(truth.size());
  for (const Box& box : found) {
    Finding& result = finding(box, box.score);
    for (int threshold = 0; threshold < kThresholds; ++threshold) {
      const auto bit = static_cast<uint16_t>(1 << threshold);
      const double least = 0.5 + 0.05 * threshold;
      double best = least;
      uint16_t* match = nullptr;
      for (size_t t = 0; t < truth.size(); ++t) {
        const TrueBox& own = truth[t];
        if (own.box.label != box.label || (taken[t] & bit) != 0) continue;
        const double shared = overlap(box, own.box);
        if (own.crowd && shared / box.area() >= least) result.in_crowd |= bit;
        const double iou = shared / (box.area() + own.box.area() - shared);
        if (own.crowd || iou < best) continue;
        best = iou;
        match = &taken[t];
      }
      if (!match) continue;
      *match |= bit;
      result.right |= bit;
    }
  }
}

void BoxScore::merge(Peers& peers) {
  if (peers.size() == 1) return;
  const std::string own(reinterpret_cast<const char*>(findings_.data()), findings_.size() * sizeof(Finding));
  std::string all;
  for (const std::string& part : peers.exchange("scoring", own)) all += part;
  findings_.resize(all.size() / sizeof(Finding));
  if (!all.empty()) std::memcpy(static_cast<void*>(findings_.data()), all.data(), all.size());
}

// The mean, over recalls of 0, 0.01 and so on, of the best precision at that recall or a higher one.
double BoxScore::average_precision(std::span<const Finding> findings, int64_t true_boxes, int threshold) {
  std::vector<double> precisions;  // as each true box is found
  int64_t counted = 0;
  for (const Finding& finding : findings) {
    const bool right = (finding.right >> threshold & 1) != 0;
    if (right || (finding.in_crowd >> threshold & 1) == 0) ++counted;
    if (right) precisions.push_back(static_cast<double>(precisions.size() + 1) / static_cast<double>(counted));
  }
  double total = 0;
  double best = 0;
  size_t found = precisions.size();
  for (int point = 100; point >= 0; --point) {
    for (; found > 0 && static_cast<double>(found) / static_cast<double>(true_boxes) >= point * 0.01; --found)
      best = std::max(best, precisions[found - 1]);
    total += best;
  }
  return total / 101;
}

std::vector<double> BoxScore::precisions(int64_t classes) {
  std::ranges::stable_sort(findings_, {}, [](const Finding& f) { return std::tuple(f.label, -f.score, f.picture); });
  std::vector<double> result(classes, NAN);
  for (auto first = findings_.begin(); first != findings_.end();) {
    const auto end = std::find_if(first, findings_.end(), [&](const Finding& f) { return f.label != first->label; });
    const auto truth = std::find_if(first, end, [](const Finding& f) { return f.score < 0; });
    if (truth != end) {
      double& precision = result.at(first->label) = 0;
      for (int threshold = 0; threshold < kThresholds; ++threshold)
        precision += average_precision({first, truth}, end - truth, threshold) / kThresholds;
    }
    first = end;
  }
  return result;
}

}  // namespace snug
