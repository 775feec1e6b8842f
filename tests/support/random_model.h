#pragma once

#include "snug/snug.h"

namespace snug::testing {

/// A classifier that nobody designed: branches, shared weights, dropout, pooling, gates and perhaps batch norm.
Model random_model(uint64_t seed, bool batch_norms);

}  // namespace snug::testing
