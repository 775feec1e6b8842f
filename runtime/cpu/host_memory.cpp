#include "snug/runtime/cpu/host_memory.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>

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

// In the first version of cgroups only the totals cover a group's descendants, as its usage does.
struct CgroupFiles {
  const char* limit;
  const char* usage;
  std::string stat_prefix;
};

void apply_limit(HostMemory& memory, const fs::path& group, const CgroupFiles& files) {
  const std::optional<Bytes> limit = read_number(group / files.limit);
  if (!limit) return;
  Bytes used = read_number(group / files.usage).value_or(0);
  // The kernel drops the page cache before it kills anything.
  for (const char* list : {"inactive_file ", "active_file "})
    used -= read_field(group / "memory.stat", files.stat_prefix + list);
  memory.total_bytes = std::min(memory.total_bytes, *limit);
  memory.free_bytes = std::min(memory.free_bytes, std::max<Bytes>(0, *limit - std::max<Bytes>(0, used)));
}

}  // namespace

HostMemory host_memory(const fs::path& root) {
  HostMemory memory{read_field(root / "proc/meminfo", "MemTotal:") * 1_KiB,
                    read_field(root / "proc/meminfo", "MemAvailable:") * 1_KiB};
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    const bool unified = controllers.empty();
    if (!unified && (',' + controllers + ',').find(",memory,") == std::string::npos) continue;
    const CgroupFiles files = unified ? CgroupFiles{"memory.max", "memory.current", ""}
                                      : CgroupFiles{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"};
    // Every ancestor's limit binds too.
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      apply_limit(memory, root / "sys/fs/cgroup" / controllers / group, files);
      if (group.empty()) break;
    }
  }
  return memory;
}

Bytes resident_bytes() { return read_field("/proc/self/status", "VmRSS:") * 1_KiB; }

Bytes peak_resident_bytes() { return read_field("/proc/self/status", "VmHWM:") * 1_KiB; }

}  // namespace snug::cpu
