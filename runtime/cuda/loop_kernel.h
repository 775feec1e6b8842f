#pragma once

#include <string>

#include "snug/runtime/exec/loop_schedule.h"

namespace snug::cuda {

/// The CUDA source of a Loop. Its kernel "loop" takes the inputs, the outputs, the workspace, and the schedule's
/// `kept_items`, `swept_items` and `slices`, so that layers which differ in these alone share it. Where slices share
/// sums, the kernel "add_slices" takes the same and follows it.
struct LoopKernel {
  explicit LoopKernel(const Loop& loop);

  LoopSchedule schedule;
  std::string source;
  int64_t blocks = 0;
  int threads = 0;
  int64_t adding_blocks = 0;
};

}  // namespace snug::cuda
