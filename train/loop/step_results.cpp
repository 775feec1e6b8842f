#include "snug/train/loop/step_results.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "snug/ops/optimizer/loss_scale.h"
#include "snug/runtime/error.h"

namespace snug {

const StepReport& PendingStep::get() {
  const std::lock_guard lock(mutex_);
  if (Outbox* outbox = std::exchange(outbox_, nullptr)) {
    report_.loss = NAN;  // what remains if the device has failed
    parts_.assign(part_names_.size(), NAN);
    const std::byte* report = outbox->wait();
    peers_.check();  // an aborted collective leaves anything
    std::memcpy(static_cast<void*>(&report_), report, sizeof(report_));
    std::copy_n(reinterpret_cast<const float*>(report + sizeof(report_)), parts_.size(), parts_.begin());
  }
  return report_;
}

std::map<std::string, float> PendingStep::losses() {
  const float total = get().loss;
  if (parts_.empty()) return {{kLoss, total}};
  std::map<std::string, float> losses;
  for (size_t i = 0; i < parts_.size(); ++i) losses[part_names_[i]] = parts_[i];
  return losses;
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

std::shared_ptr<PendingStep> StepResults::request(std::vector<std::string> parts) {
  outboxes_[0]->request();
  pending_[0] = std::make_shared<PendingStep>(*outboxes_[0], peers_, std::move(parts));
  std::swap(outboxes_[0], outboxes_[1]);
  std::swap(pending_[0], pending_[1]);
  return pending_[1];
}

}  // namespace snug
