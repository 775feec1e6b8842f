#pragma once

#include <deque>

#include "snug/runtime/exec/backend.h"
#include "snug/runtime/exec/step_plan.h"
#include "snug/runtime/ranks/communicator.h"

namespace snug {

/// Runs a plan's programs in one allocation. It takes no device memory after it is made.
class Executor {
 public:
  /// A guarded plan runs in the checking mode: dead bytes are poisoned with NaN, and buffer edges are inspected, after
  /// every launch. The backend and the plan must outlive the executor.
  /// `host` is the plan's pinned memory. For a further variant of a plan, `first` is the executor whose arena it
  /// shares.
  Executor(Backend& backend, const StepPlan& plan, std::byte* host, const Executor* first = nullptr);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  /// Chooses and loads the plan's kernels, so that their memory can be measured before the arena is taken.
  static void rehearse(Backend& backend, const StepPlan& plan, const std::byte* host);
  /// The same for its collectives, which take their buffers at first use. All ranks do it together.
  static void rehearse_collectives(Backend& backend, const StepPlan& plan);

  /// Queues a program. Only with `last` does it make its collectives, here and below.
  void run(Phase phase, bool last = true);
  /// For a rank with no samples: makes a program's collectives alone, and adds zeros to their sums.
  void sit_out(Phase phase);
  struct Timing {
    std::vector<double> launch_seconds;
    double waiting_seconds = 0;  // for transfers and collectives
  };
  /// Runs a program, and times each launch.
  Timing time(Phase phase, bool last = true);
  /// Runs a program a launch at a time, and names the first whose output is not finite. Empty if there is none.
  std::string find_non_finite(Phase phase, bool last = true);

  std::span<std::byte> memory(Region region) const;

 private:
  struct Stretch {
    std::function<void()> queue;
    bool collective = false;
  };

  void bind_program(Phase phase);
  std::vector<Call> calls_of(Phase phase, bool last) const;
  void record(Phase phase);
  void run_checked(Phase phase, bool last);
  Bytes room_of(const Tensor& tensor) const;
  void check_edges(const Call& call, const std::byte* data, Bytes bytes);
  bool is_finite(const Tensor& tensor);

  Backend& backend_;
  const StepPlan& plan_;
  std::shared_ptr<std::byte> arena_;
  std::byte* host_;
  Communicator* communicator_;                 // null for one rank
  std::deque<CollectiveEnd> collective_ends_;  // a start for each kind, and then done
  ByPhase<std::vector<Call>> calls_;   // the launches, and among them each transfer's and collective's start and done
  ByPhase<std::vector<size_t>> ends_;  // by launch: where the calls that belong to it end
  ByPhase<std::vector<Stretch>> recordings_;
};

}  // namespace snug
