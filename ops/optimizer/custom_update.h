#pragma once

#include "snug/ops/optimizer.h"
#include "snug/runtime/ir/state.h"

namespace snug {

struct CustomScalars {
  Value paces;
  Value number;  // this update's
  Value share;   // the schedule's
  Value factor;  // for the gradients
  Value skip;
};

/// Traces the user's rule for the parameter with that row of the PaceTable, and writes its results unless the step is
/// skipped.
void emit_custom_update(const CustomOptimizer& optimizer, const State& parameter, int row, const CustomScalars& step);

}  // namespace snug
