#pragma once

#include <string>

#include "snug/runtime/exec/loop_schedule.h"

namespace snug::cuda {

/// The CUDA source of a Loop. Its kernel "loop" takes the inputs, the outputs, the workspace, and the counts of
/// kept items, swept items and slices, so that layers which differ in these alone share it. Where slices share
/// sums, the kernel "add_slices" takes the same and follows it.
struct LoopKernel {
  explicit LoopKernel(const Loop& loop);

  LoopSchedule schedule;
  std::string source;
  int64_t blocks = 0;  // of each slice
  int threads = 0;
  int64_t adding_blocks = 0;
};

}  // namespace snug::cuda
