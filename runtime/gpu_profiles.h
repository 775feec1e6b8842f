#pragma once

#include <span>

#include "snug/runtime/device.h"
#include "snug/runtime/profile.h"

namespace snug {

/// A card that snug can plan for without having it.
struct GpuProfile {
  std::string name;
  int resident_threads = 0;  // the driver keeps a stack for each
  DeviceProfile device;      // with the overhead of an exclusive context
};

std::span<const GpuProfile> gpu_profiles();

DeviceProfile profile_for(const GpuProfile& card, const DeviceOptions& options);

}  // namespace snug
