#pragma once

#include <filesystem>

#include "snug/runtime/bytes.h"

namespace snug::cpu {

struct HostMemory {
  Bytes total_bytes = 0;
  Bytes free_bytes = 0;
};

/// The machine's memory, within this process's cgroup limits. `root` holds /proc and /sys.
HostMemory host_memory(const std::filesystem::path& root = "/");

/// How many cores' time its cgroups allow, rounded up. A container sees all the machine's cores whatever its quota.
int64_t core_quota(const std::filesystem::path& root = "/");

/// What this process has in memory now, and the most that it has had.
Bytes resident_bytes();
Bytes peak_resident_bytes();

}  // namespace snug::cpu
