#include "snug/runtime/cpu/host_memory.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>
#include <vector>

#include "snug/runtime/arithmetic.h"

namespace snug::cpu {
namespace {

namespace fs = std::filesystem;

// The number after `key` at the start of a line.
Bytes read_field(const fs::path& file, const std::string& key) {
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    if (line.starts_with(key)) return std::stoll(line.substr(key.size()));
  }
  return 0;
}

std::optional<Bytes> read_number(const fs::path& file) {
  Bytes number = 0;
  return std::ifstream(file) >> number ? std::optional(number) : std::nullopt;
}

struct Cgroup {
  fs::path folder;
  bool unified = false;  // of the second version
};

// This process's group under a controller, and its ancestors, whose limits bind too.
std::vector<Cgroup> cgroups_of(const fs::path& root, const std::string& controller) {
  std::vector<Cgroup> groups;
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, path);) {
    if (!controllers.empty() && (',' + controllers + ',').find(',' + controller + ',') == std::string::npos) continue;
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      groups.push_back({root / "sys/fs/cgroup" / controllers / group, controllers.empty()});
      if (group.empty()) break;
    }
  }
  return groups;
}

}  // namespace

HostMemory host_memory(const fs::path& root) {
  HostMemory memory{read_field(root / "proc/meminfo", "MemTotal:") * 1_KiB,
                    read_field(root / "proc/meminfo", "MemAvailable:") * 1_KiB};
  for (const auto& [folder, unified] : cgroups_of(root, "memory")) {
    const std::optional<Bytes> limit = read_number(folder / (unified ? "memory.max" : "memory.limit_in_bytes"));
    if (!limit) continue;
    Bytes used = read_number(folder / (unified ? "memory.current" : "memory.usage_in_bytes")).value_or(0);
    // The kernel drops the page cache before it kills anything. In the first version only the totals cover a group's
    // descendants, as its usage does.
    for (const std::string list : {"inactive_file ", "active_file "})
      used -= read_field(folder / "memory.stat", unified ? list : "total_" + list);
    memory.total_bytes = std::min(memory.total_bytes, *limit);
    memory.free_bytes = std::min(memory.free_bytes, std::max<Bytes>(0, *limit - std::max<Bytes>(0, used)));
  }
  return memory;
}

int64_t core_quota(const fs::path& root) {
  int64_t cores = INT64_MAX;
  for (const auto& [folder, unified] : cgroups_of(root, "cpu")) {
    // No quota reads as "max" in the second version, and as -1 in the first.
    int64_t quota = 0;
    int64_t period = read_number(folder / "cpu.cfs_period_us").value_or(0);
    std::ifstream(folder / (unified ? "cpu.max" : "cpu.cfs_quota_us")) >> quota >> period;
    if (quota > 0 && period > 0) cores = std::min(cores, ceil_div(quota, period));
  }
  return cores;
}

Bytes resident_bytes() { return read_field("/proc/self/status", "VmRSS:") * 1_KiB; }

Bytes peak_resident_bytes() { return read_field("/proc/self/status", "VmHWM:") * 1_KiB; }

}  // namespace snug::cpu
