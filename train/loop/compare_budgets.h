#pragma once

#include "snug/train/data/dataset.h"
#include "snug/train/loop/trainer.h"

namespace snug {

struct BudgetComparison {
  int64_t batch = 0;  // smaller than the plan's if the device cannot hold that with no saving
  double largest_difference = 0;
  std::string where;  // the weight with that difference; empty if all are equal
  int64_t recomputed_ops = 0;
  int64_t micro_batches = 1;
};

/// Trains for a few steps by the plan, and again with no recomputation, in-place ops, offloading or split, and
/// compares every weight. The second run exceeds the budget. If the device cannot hold it, both use a smaller batch,
/// the first at its smallest budget.
BudgetComparison compare_with_no_saving(const Plan& plan, const Device& device,
                                        const std::shared_ptr<const Dataset>& data, int64_t steps = 3,
                                        const TrainerOptions& start = {});

}  // namespace snug
