#pragma once

#include "snug/cli/arguments.h"
#include "snug/train/loops.h"

namespace snug::cli {

/// Evaluates, and unless the output is JSON shows the progress and the result.
Metrics score(const Arguments& arguments, Trainer& trainer, const std::shared_ptr<const Dataset>& data);

}  // namespace snug::cli
