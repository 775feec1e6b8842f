#pragma once

#include <array>
#include <mutex>

#include "snug/runtime/exec/executor.h"

namespace snug {

/// One step's report, fetched when it is first asked for.
class PendingStep {
 public:
  PendingStep(Outbox& outbox, const Peers& peers, std::vector<std::string> parts)
      : outbox_(&outbox), peers_(peers), part_names_(std::move(parts)) {}

  const StepReport& get();
  std::map<std::string, float> losses();

 private:
  std::mutex mutex_;  // a Step may be read on one thread while the trainer goes on in another
  Outbox* outbox_;
  const Peers& peers_;
  StepReport report_;
  std::vector<std::string> part_names_;
  std::vector<float> parts_;
};

/// Collects the reports of steps without waiting for them, and notices a run that cannot recover.
class StepResults {
 public:
  StepResults(Backend& backend, std::span<const std::byte> report, bool scaling, const Peers& peers);
  StepResults(const StepResults&) = delete;
  StepResults& operator=(const StepResults&) = delete;
  ~StepResults();

  /// Before a step is queued. Waits for the one before the last, and says whether too many have been hopeless.
  bool has_diverged();
  /// After it is queued. `parts` names those of the loss that the report holds.
  std::shared_ptr<PendingStep> request(std::vector<std::string> parts);
  /// Null before the first step.
  PendingStep* latest() const { return pending_[1].get(); }

 private:
  std::array<std::unique_ptr<Outbox>, 2> outboxes_;  // the older first
  std::array<std::shared_ptr<PendingStep>, 2> pending_;
  bool scaling_;
  const Peers& peers_;
  int hopeless_steps_ = 0;
};

}  // namespace snug
