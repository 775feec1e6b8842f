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

/// For a card that has not been measured, from its data sheet. The overhead is a cautious guess.
GpuProfile estimate_gpu(std::string name, std::string description, int architecture, Bytes total_bytes,
                        int resident_threads, double bytes_per_second, double fp16_flops_per_second,
                        double fp32_flops_per_second);

std::span<const GpuProfile> gpu_profiles();

/// The architecture whose kernels a card runs under DeviceOptions::architecture.
int usable_architecture(int card, int limit);

DeviceProfile profile_for(const GpuProfile& card, const DeviceOptions& options);

}  // namespace snug
