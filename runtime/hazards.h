#pragma once

#include "snug/runtime/call.h"

namespace snug {

/// For each call, the earlier ones that it must wait for directly: those that write what it touches or read what it
/// writes. No call passes one that is `window` or more places before it, and the window is at most 32.
std::vector<std::vector<int>> find_hazards(std::span<const Call> calls, int window);

}  // namespace snug
