#pragma once

#include "snug/runtime/ranks/peers.h"

namespace snug {

/// The ranks that were started with this process. They meet at the first call, and part when the process ends.
Peers& world(double timeout_seconds);

std::string host_name();

/// "cuda:0,2" is cuda:0 and cuda:2. Any other name is a list of one.
std::vector<std::string> devices_in(std::string_view list);

}  // namespace snug
