#pragma once

#include <string>
#include <vector>

#include "snug/runtime/bytes.h"

namespace snug {

/// One launch of a profiled step.
struct OpProfile {
  std::string scope;
  std::string op;
  double ms = 0;
  Bytes bytes = 0;  // each operand once
  double flops = 0;
  double ceiling_ms = 0;  // at the device's full bandwidth or arithmetic rate, whichever binds
};

/// For people: each kind of op with its share of the ceiling, and the launches that are furthest from theirs.
std::string report(const std::vector<OpProfile>& profile);

}  // namespace snug
