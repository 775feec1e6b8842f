#pragma once

#include "snug/planner/input_uses.h"
#include "snug/train/data/batch.h"

namespace snug {

/// Throws InputError for a label that an op which it reaches does not take, or an integer that would not fit the
/// device's 32 bits. The batch has the fields' shapes.
void check_integers(const Batch& batch, const std::vector<Field>& fields, const InputUses& uses);

/// A batch for prediction, with zeros for the inputs that it lacks and need not have.
class FilledBatch {
 public:
  FilledBatch(Batch given, const std::vector<Field>& fields, const InputUses& uses);
  FilledBatch(const FilledBatch&) = delete;
  FilledBatch& operator=(const FilledBatch&) = delete;

  Batch batch;
  /// The outputs that are computed from labels which it lacks, such as an accuracy.
  std::set<std::string> meaningless;

 private:
  std::vector<std::shared_ptr<void>> zeros_;
};

}  // namespace snug
