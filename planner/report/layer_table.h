#pragma once

#include "snug/planner/plan_impl.h"

namespace snug {

/// For people: each top-level part of the model, with its state, the tensors that it makes, those of them that are
/// live at the peak, and its time.
std::string layer_table(const PlanImpl& plan);

}  // namespace snug
