#pragma once

#include "snug/runtime/graph.h"

namespace snug {

/// A roofline estimate: a launch, plus the longer of the node's memory traffic and its arithmetic.
double estimate_seconds(const Node& node, const DeviceProfile& device);

/// The same at the device's peak rates, with no launch: what no kernel can beat.
double ceiling_seconds(const Node& node, const DeviceProfile& device);

/// Each operand once.
Bytes traffic_bytes(const Node& node);

}  // namespace snug
