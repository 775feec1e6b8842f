#pragma once

#include "snug/runtime/exec/call.h"
#include "snug/runtime/ir/loop.h"

namespace snug::cpu {

/// Runs the loop one instruction at a time over tiles that fit the cache. The number of threads changes no bit.
void run_loop(const Loop& loop, const Call& call);
Bytes loop_workspace(const Loop& loop);

}  // namespace snug::cpu
