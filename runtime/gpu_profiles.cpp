#include "snug/runtime/gpu_profiles.h"

#include <array>

namespace snug {
namespace {

constexpr Bytes kDefaultStackBytes = 1_KiB;

// The H100 and the H200 are one chip with different memory.
GpuProfile measured_hopper(const char* name, const char* description, Bytes total_bytes, Bytes free_bytes,
                           double bytes_per_second) {
  GpuProfile card = estimate_gpu(name, description, 90, total_bytes, 132 * 2048, 0, 0, 0);
  DeviceProfile& device = card.device;
  device.free_bytes = free_bytes;
  device.overhead_bytes = 332_MiB;
  device.overhead_known = true;
  device.startup_bytes = 544_MiB;
  device.bytes_per_second = bytes_per_second;
  device.fp16_flops_per_second = 790e12;
  device.fp32_flops_per_second = 50e12;
  device.link_bytes_per_second = 50e9;
  return card;
}

}  // namespace

GpuProfile estimate_gpu(std::string name, std::string description, int architecture, Bytes total_bytes,
                        int resident_threads, double bytes_per_second, double fp16_flops_per_second,
                        double fp32_flops_per_second) {
  // The H100 reaches about these shares of its data sheet. The link depends on the host, so it is taken for PCIe 3.
  return {std::move(name),
          resident_threads,
          {.gpu = true,
           .description = std::move(description),
           .total_bytes = total_bytes,
           .free_bytes = total_bytes - 480_MiB,
           .architecture = architecture,
           .overhead_bytes = 512_MiB,
           .overhead_bytes_per_launch = 8_KiB,
           .overhead_known = false,
           .startup_bytes = 320_MiB + resident_threads * kDefaultStackBytes,
           .bytes_per_second = 0.9 * bytes_per_second,
           .fp16_flops_per_second = 0.8 * fp16_flops_per_second,
           .fp32_flops_per_second = 0.75 * fp32_flops_per_second,
           .seconds_per_launch = 3e-6,
           .link_bytes_per_second = 11e9,
           .ranks_overhead_bytes = 1_GiB,
           .ranks_bytes_per_second = 20e9}};
}

std::span<const GpuProfile> gpu_profiles() {
  static const std::array profiles{
      measured_hopper("h100", "NVIDIA H100 80GB HBM3", 81559_MiB, 81079_MiB, 3.0e12),
      measured_hopper("h200", "NVIDIA H200", 143771_MiB, 143153_MiB, 4.3e12),
      estimate_gpu("a100", "NVIDIA A100-SXM4-40GB", 80, 40960_MiB, 108 * 2048, 1555e9, 312e12, 19.5e12),
      estimate_gpu("rtx4090", "NVIDIA GeForce RTX 4090", 89, 24564_MiB, 128 * 1536, 1008e9, 165e12, 82.6e12),
      estimate_gpu("rtx3060", "NVIDIA GeForce RTX 3060", 86, 12288_MiB, 28 * 1536, 360e9, 25.5e12, 12.7e12),
      estimate_gpu("t4", "Tesla T4", 75, 15360_MiB, 40 * 1024, 320e9, 65e12, 8.1e12)};
  return profiles;
}

int usable_architecture(int card, int limit) {
  if (limit <= 0 || limit >= card) return card;
  return limit == 90 ? 89 : limit;  // Hopper's own instructions are on no later card
}

DeviceProfile profile_for(const GpuProfile& card, const DeviceOptions& options) {
  DeviceProfile profile = card.device;
  profile.workspace_limit = options.workspace_limit;
  profile.architecture = usable_architecture(profile.architecture, options.architecture);
  if (!options.exclusive) profile.overhead_bytes += card.resident_threads * kDefaultStackBytes;
  return profile;
}

}  // namespace snug
