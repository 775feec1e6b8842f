#pragma once

#include <functional>

#include "snug/train/data/loader.h"

// The usual loops over a Loader.
namespace snug {

struct TrainingTime {
  int64_t steps = 0;
  double step_ms = 0;  // the median after warm-up
  double samples_per_s = 0;
};

/// Trains on every batch, and calls `on_step` with each step's number, from the trainer's first, as it finishes. On a
/// GPU the next step is already queued by then, so reading the loss costs no time.
TrainingTime train(Trainer& trainer, Loader& batches, const std::function<void(int64_t, const Step&)>& on_step = {});

struct Metrics {
  double loss = 0;
  double accuracy = 0;  // from 0 to 1
  int64_t samples = 0;  // labels that are not ignored
  /// By class: the share of its samples that was found, or NaN if it had none.
  std::vector<double> recall;
  /// How often each pair of a label and a prediction came up. Pairs that never did are absent.
  std::map<std::pair<int64_t, int64_t>, int64_t> confusion;
  /// Intersection over union, averaged over the classes that came up as either. The usual score for masks.
  double mean_iou = 0;
  bool per_pixel = false;  // whether the labels are masks
  /// By class, or NaN for one that never came up.
  std::vector<double> iou;
  /// For the boxes of a `coco_folder`: COCO's mean average precision, and each class's, or NaN if it had no box.
  std::optional<double> map;
  std::vector<double> average_precision;
  int64_t tokens = 0;  // that count in a decoder's loss
};

/// Scores the output "logits", [N,C] or [N,C,H,W], against the data's "labels". A model without those has only a loss,
/// and no `recall`. Nothing is augmented, and the masks of a `mask_folder` are scored at their own size. `on_batch`
/// gets the number done.
Metrics evaluate(Trainer& trainer, std::shared_ptr<const Dataset> data,
                 const std::function<void(int64_t)>& on_batch = {});

}  // namespace snug
