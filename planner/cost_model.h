#pragma once

#include "snug/planner/search/link.h"
#include "snug/runtime/exec/step_plan.h"

namespace snug {

/// A roofline estimate: a launch, plus the longer of the node's memory traffic and its arithmetic.
double estimate_seconds(const Node& node, const DeviceProfile& device);

/// The same at the device's peak rates, with no launch: what no kernel can beat.
double ceiling_seconds(const Node& node, const DeviceProfile& device);

/// Each operand once.
Bytes traffic_bytes(const Node& node);

/// Round a ring of ranks, whose links each carry so many bytes a second.
double collective_seconds(const Collective& collective, int ranks, double link_rate);

search::Link link_of(const DeviceProfile& device, Bytes host_limit);
/// What plans are ranked by: a step's time, and a little more for each byte if it pins many.
double price_of(double time, Bytes pinned, const DeviceProfile& device);

/// What the update takes longer for state that its kernel reads and writes across the link.
double host_state_seconds(Bytes bytes, const DeviceProfile& device);

}  // namespace snug
