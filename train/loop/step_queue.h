#pragma once

#include <chrono>
#include <deque>

#include "snug/train/loop/loops.h"

namespace snug {

/// Keeps a GPU one step ahead of the host, so that reading a loss costs no time, and times steps by when they finish.
class StepQueue {
 public:
  /// `on_step` gets each step's number as it finishes.
  StepQueue(Trainer& trainer, std::function<void(int64_t, const Step&)> on_step);

  void push(const Batch& batch);
  void drain() { finish_until(0); }
  TrainingTime time() const;

 private:
  using Clock = std::chrono::steady_clock;

  void finish_until(size_t left);

  Trainer& trainer_;
  std::function<void(int64_t, const Step&)> on_step_;
  size_t steps_ahead_;
  std::deque<Step> running_;
  int64_t finished_ = 0;
  int64_t largest_batch_ = 0;
  Clock::time_point last_ = Clock::now();
  std::deque<double> laps_;  // only the latest, so that a long run's memory is flat
};

/// What the host's wait for a batch costs a step that took `lap` seconds. A GPU works on meanwhile, so there only the
/// time beyond the plan's estimate counts.
double stall_seconds(const Plan& plan, double lap, double waited);

}  // namespace snug
