#include "snug/train/loop/step_queue.h"

#include <algorithm>
#include <utility>

#include "snug/planner/plan_impl.h"

namespace snug {

StepQueue::StepQueue(Trainer& trainer, std::function<void(int64_t, const Step&)> on_step)
    : trainer_(trainer),
      on_step_(std::move(on_step)),
      steps_ahead_(PlanImpl::of(trainer.plan()).request.device.gpu ? 1 : 0) {}

void StepQueue::push(const Batch& batch) {
  running_.push_back(trainer_.step(batch));
  largest_batch_ = std::max(largest_batch_, running_.back().samples());
  finish_until(steps_ahead_);
}

TrainingTime StepQueue::time() const {
  constexpr ptrdiff_t kWarmUp = 3;
  std::vector<double> laps(laps_.begin() + std::min(kWarmUp, std::ssize(laps_) / 2), laps_.end());
  if (laps.empty()) return {};
  std::sort(laps.begin(), laps.end());
  const double median = laps[laps.size() / 2];
  return {finished_, median, 1e3 * static_cast<double>(largest_batch_) / median};
}

void StepQueue::finish_until(size_t left) {
  constexpr size_t kRemembered = 4096;
  while (running_.size() > left) {
    const Step step = running_.front();
    running_.pop_front();
    step.loss();
    const auto now = Clock::now();
    const std::chrono::duration<double, std::milli> lap = now - std::exchange(last_, now);
    // Queueing a long step takes the host into that step's own time, so the last lap alone would be too short.
    if (left == steps_ahead_ || laps_.empty()) laps_.push_back(lap.count());
    if (laps_.size() > kRemembered) laps_.pop_front();
    ++finished_;
    if (on_step_) on_step_(trainer_.steps() - std::ssize(running_), step);
  }
}

double stall_seconds(const Plan& plan, double lap, double waited) {
  const PlanImpl& planned = PlanImpl::of(plan);
  if (!planned.request.device.gpu) return waited;
  return std::clamp(lap - planned.summary.step_ms / 1e3, 0.0, waited);
}

}  // namespace snug
