#pragma once

#include "snug/train/loop/run.h"

namespace snug {

/// Throws InputError if one of the run's files cannot be written, or two are the same.
void check_outputs(const RunOptions& options);

}  // namespace snug
