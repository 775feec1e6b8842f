#pragma once

#include "snug/runtime/executor.h"
#include "snug/train/batch.h"

namespace snug {

/// The inputs that a plan's programs read.
std::vector<Field> fields_of(const StepPlan& plan);

/// The number of samples in a batch. Throws InputError if it does not match the fields or holds a label out of range.
int64_t check_batch(const Batch& batch, const std::vector<Field>& fields, int64_t most_samples);

/// Sends samples to the slots of one inbox role, in the device's layout.
class Feed {
 public:
  Feed(Backend& backend, const Executor& executor, const StepPlan& plan, Role role);

  /// Sends the samples that `piece` describes, and has `reader` queue the program that reads them.
  void send(const Batch& batch, const PieceInfo& piece, const std::function<void()>& reader);

 private:
  std::vector<const Slot*> slots_;
  std::unique_ptr<Inbox> inbox_;
};

}  // namespace snug
