#pragma once

#include "snug/planner/plan_impl.h"
#include "snug/runtime/exec/executor.h"
#include "snug/train/data/mixup.h"

namespace snug {

/// The inputs that a plan's programs read.
std::vector<Field> fields_of(const StepPlan& plan);

/// The variant whose shapes the batch's tensors have. Throws InputError if there are several, and it is for none.
size_t choose_variant(const Batch& batch, const std::vector<std::vector<Field>>& variants);

/// The number of samples in a batch. Throws InputError if it does not match the fields.
int64_t check_batch(const Batch& batch, const std::vector<Field>& fields, const StepPlan& plan);

/// Sends samples to the slots of one inbox role, in the device's layout. The variants share one inbox, so that an
/// upload waits for the last one's reader, whichever variant that was.
class Feed {
 public:
  Feed(Backend& backend, const Executor& executor, const PlanImpl& plan, Role role);

  /// Sends the samples that `piece` describes, and has `reader` queue the program that reads them.
  void send(const Batch& batch, size_t variant, const PieceInfo& piece, const Mix& mix,
            const std::function<void()>& reader);

 private:
  std::vector<std::vector<const Slot*>> slots_;  // by variant
  std::unique_ptr<Inbox> inbox_;
};

}  // namespace snug
