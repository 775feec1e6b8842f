#pragma once

#include "snug/runtime/ranks/communicator.h"

namespace snug::cpu {

/// Over the ranks' own transport, on a thread that runs beside the kernels.
std::unique_ptr<Communicator> make_communicator(Peers& peers);

}  // namespace snug::cpu
