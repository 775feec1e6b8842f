#pragma once

#include "snug/runtime/backend.h"
#include "snug/runtime/step_plan.h"

namespace snug {

/// Runs a plan's programs in one allocation. It takes no device memory after it is made.
class Executor {
 public:
  /// A guarded plan runs in the checking mode: dead bytes are poisoned with NaN, and buffer edges are inspected, after
  /// every launch. The backend and the plan must outlive the executor.
  /// For a further variant of a plan, `first` is the executor whose memory it shares.
  Executor(Backend& backend, const StepPlan& plan, const Executor* first = nullptr);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  /// Chooses and loads the plan's kernels, so that their memory can be measured before the arena is taken.
  static void rehearse(Backend& backend, const StepPlan& plan);

  /// Queues a program.
  void run(Phase phase);
  struct Timing {
    std::vector<double> launch_seconds;
    double waiting_seconds = 0;  // for transfers
  };
  /// Runs a program, and times each launch.
  Timing time(Phase phase);
  /// Runs a program a launch at a time, and names the first whose output is not finite. Empty if there is none.
  std::string find_non_finite(Phase phase);

  std::span<std::byte> memory(Region region) const;

 private:
  void record(Phase phase);
  void run_checked(Phase phase);
  void check_edges(const Call& call, const std::byte* data, Bytes bytes);
  bool is_finite(const Tensor& tensor);

  Backend& backend_;
  const StepPlan& plan_;
  std::shared_ptr<std::byte> arena_;
  std::shared_ptr<std::byte> host_;
  ByPhase<std::vector<Call>> calls_;  // the launches, and each transfer's start and done among them
  ByPhase<std::vector<std::function<void()>>> recordings_;
};

}  // namespace snug
