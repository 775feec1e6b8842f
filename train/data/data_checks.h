#pragma once

#include "snug/train/data/dataset.h"
#include "snug/train/loop/trainer.h"

namespace snug {

/// Throws what reading either part for this trainer would, as far as can be told beforehand: an InputError for a bad
/// file, or a BudgetError if the plan leaves too little room to read even on one thread.
void check_data(const Data& data, const Trainer& trainer);

/// Whether the budget has room for reading the data on every thread at once.
bool may_read_in_parallel(const Dataset& data, const Trainer& trainer);

}  // namespace snug
