#pragma once

#include "snug/planner/plan_impl.h"

namespace snug {

/// Throws the BudgetError for a budget below that of `smallest`: its minimum, its peak, and the other ways out.
[[noreturn]] void refuse(const PlanImpl& smallest, Bytes budget);

}  // namespace snug
