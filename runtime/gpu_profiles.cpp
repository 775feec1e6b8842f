#include "snug/runtime/gpu_profiles.h"

#include <array>

namespace snug {

std::span<const GpuProfile> gpu_profiles() {
  static const std::array profiles{GpuProfile{
      .name = "h100",
      .resident_threads = 132 * 2048,
      .device = {.gpu = true,
                 .description = "NVIDIA H100 80GB HBM3",
                 .total_bytes = 81559_MiB,
                 .free_bytes = 81079_MiB,
                 .overhead_bytes = 312_MiB,
                 .overhead_bytes_per_launch = 8_KiB,
                 .startup_bytes = 544_MiB,
                 .bytes_per_second = 3.0e12,
                 .fp16_flops_per_second = 790e12,
                 .fp32_flops_per_second = 50e12,
                 .seconds_per_launch = 3e-6},
  }};
  return profiles;
}

DeviceProfile profile_for(const GpuProfile& card, const DeviceOptions& options) {
  constexpr Bytes kDefaultStackBytes = 1_KiB;
  DeviceProfile profile = card.device;
  profile.workspace_limit = options.workspace_limit;
  if (!options.exclusive) profile.overhead_bytes += card.resident_threads * kDefaultStackBytes;
  return profile;
}

}  // namespace snug
