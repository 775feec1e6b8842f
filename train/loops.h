#pragma once

#include <functional>

#include "snug/train/loader.h"

// The usual loops over a Loader.
namespace snug {

struct TrainingTime {
  int64_t steps = 0;
  double step_ms = 0;  // the median after warm-up
  double samples_per_s = 0;
};

/// Trains on every batch, and calls `on_step` with each step's number, from 1, as it finishes. On a GPU the next step
/// is already queued by then, so reading the loss costs no time.
TrainingTime train(Trainer& trainer, Loader& batches, const std::function<void(int64_t, const Step&)>& on_step = {});

struct Metrics {
  double loss = 0;
  double accuracy = 0;  // from 0 to 1
  int64_t samples = 0;  // those whose label is not ignored
};

/// Scores a classifier, whose output "logits" is [N,C], against the data's "labels". `on_batch` gets the number done.
Metrics evaluate(Trainer& trainer, std::shared_ptr<const Dataset> data,
                 const std::function<void(int64_t)>& on_batch = {});

}  // namespace snug
