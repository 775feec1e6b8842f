#include "snug/train/loops.h"

#include <algorithm>
#include <chrono>
#include <deque>

#include "snug/planner/plan_impl.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

// Times steps by when they finish. It remembers only the latest, so that a long run's memory is flat.
class StepTimer {
 public:
  void lap() {
    constexpr size_t kRemembered = 4096;
    const auto now = std::chrono::steady_clock::now();
    laps_.push_back(std::chrono::duration<double, std::milli>(now - std::exchange(last_, now)).count());
    if (laps_.size() > kRemembered) laps_.pop_front();
  }
  double median_ms() const {
    constexpr ptrdiff_t kWarmUp = 3;
    std::vector<double> laps(laps_.begin() + std::min(kWarmUp, std::ssize(laps_) / 2), laps_.end());
    std::sort(laps.begin(), laps.end());
    return laps.empty() ? 0 : laps[laps.size() / 2];
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  std::deque<double> laps_;
};

}  // namespace

TrainingTime train(Trainer& trainer, Loader& batches, const std::function<void(int64_t, const Step&)>& on_step) {
  const size_t steps_ahead = PlanImpl::of(trainer.plan()).request.device.gpu ? 1 : 0;
  std::deque<Step> running;
  StepTimer timer;
  TrainingTime time;
  const auto finish_until = [&](size_t left) {
    for (; running.size() > left; running.pop_front()) {
      running.front().loss();
      timer.lap();
      ++time.steps;
      if (on_step) on_step(time.steps, running.front());
    }
  };
  int64_t largest_batch = 0;
  for (const Batch& batch : batches) {
    running.push_back(trainer.step(batch));
    if (!batch.empty()) largest_batch = std::max(largest_batch, batch.begin()->second.shape()[0]);
    finish_until(steps_ahead);
  }
  finish_until(0);
  time.step_ms = timer.median_ms();
  if (time.step_ms > 0) time.samples_per_s = 1e3 * static_cast<double>(largest_batch) / time.step_ms;
  return time;
}

Metrics evaluate(Trainer& trainer, std::shared_ptr<const Dataset> data, const std::function<void(int64_t)>& on_batch) {
  Metrics metrics;
  int64_t done = 0;
  for (const Batch& batch : Loader(std::move(data), trainer, {.shuffle = false})) {
    const Evaluation result = trainer.evaluate(batch);
    const auto logits = result.outputs.find("logits");
    if (logits == result.outputs.end() || logits->second.shape.size() != 2 || !batch.contains("labels")) {
      reject("accuracy needs a model with the input 'labels' and the output 'logits' of shape [samples,classes]");
    }
    const int64_t classes = logits->second.shape[1];
    const auto* labels = static_cast<const int64_t*>(batch.at("labels").data());
    const int64_t ignored = std::ranges::find(trainer.fields(), "labels", &Field::name)->ignored_label;
    for (int64_t i = 0; i < logits->second.shape[0]; ++i) {
      if (labels[i] == ignored) continue;
      const float* row = &logits->second.values[i * classes];
      metrics.accuracy += std::max_element(row, row + classes) - row == labels[i] ? 1 : 0;
      metrics.loss += result.loss;
      ++metrics.samples;
    }
    if (on_batch) on_batch(++done);
  }
  const auto count = static_cast<double>(std::max<int64_t>(1, metrics.samples));
  return {metrics.loss / count, metrics.accuracy / count, metrics.samples};
}

}  // namespace snug
