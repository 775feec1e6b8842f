#pragma once

#include "snug/ops/attention/mma/arguments.h"

namespace snug::mma {

/// The same job and form, with a tiling that fits the card's registers and shared memory.
Spec tiled(Spec spec);

}  // namespace snug::mma
