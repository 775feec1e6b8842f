#include "snug/train/loop/step_results.h"

#include <cmath>
#include <cstring>

#include "snug/ops/optimizer/loss_scale.h"
#include "snug/runtime/error.h"

namespace snug {

const StepReport& PendingStep::get() {
  const std::lock_guard lock(mutex_);
  if (Outbox* outbox = std::exchange(outbox_, nullptr)) {
    report_.loss = NAN;  // what remains if the device has failed
    const std::byte* report = outbox->wait();
    peers_.check();  // an aborted collective leaves anything
    std::memcpy(static_cast<void*>(&report_), report, sizeof(report_));
  }
  return report_;
}

StepResults::StepResults(Backend& backend, std::span<const std::byte> report, bool scaling, const Peers& peers)
    : outboxes_{backend.make_outbox(report), backend.make_outbox(report)}, scaling_(scaling), peers_(peers) {}

// A Step may outlive its trainer, so it is read now.
StepResults::~StepResults() {
  for (const auto& step : pending_) {
    try {
      if (step) step->get();
    } catch (const Error&) {
      continue;  // the step shows a NaN loss
    }
  }
}

bool StepResults::has_diverged() {
  constexpr int kPatience = 3;
  if (const auto oldest = std::exchange(pending_[0], nullptr)) {
    const StepReport& report = oldest->get();
    const bool smaller_scale_may_help = std::isfinite(report.loss) && scaling_ && report.loss_scale > kMinLossScale;
    hopeless_steps_ = report.skipped && !smaller_scale_may_help ? hopeless_steps_ + 1 : 0;
  }
  if (hopeless_steps_ < kPatience) return false;
  hopeless_steps_ = 0;  // the caller may mend the weights and go on
  return true;
}

std::shared_ptr<PendingStep> StepResults::request() {
  outboxes_[0]->request();
  pending_[0] = std::make_shared<PendingStep>(*outboxes_[0], peers_);
  std::swap(outboxes_[0], outboxes_[1]);
  std::swap(pending_[0], pending_[1]);
  return pending_[1];
}

}  // namespace snug
