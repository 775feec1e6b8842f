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

void apply_limit(HostMemory& memory, const fs::path& group, const char* limit_file, const char* usage_file) {
  const std::optional<Bytes> limit = read_number(group / limit_file);
  if (!limit) return;
  // The kernel drops the page cache before it kills anything.
  const Bytes used = read_number(group / usage_file).value_or(0) - read_field(group / "memory.stat", "inactive_file ");
  memory.total_bytes = std::min(memory.total_bytes, *limit);
  memory.free_bytes = std::min(memory.free_bytes, std::max<Bytes>(0, *limit - std::max<Bytes>(0, used)));
}

}  // namespace

HostMemory host_memory() {
  HostMemory memory{read_field("/proc/meminfo", "MemTotal:") * 1_KiB,
                    read_field("/proc/meminfo", "MemAvailable:") * 1_KiB};
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":memory:") == std::string::npos) continue;
    const fs::path root = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    // Every ancestor's limit binds too.
    for (fs::path group = line.substr(line.find(":/") + 2);; group = group.parent_path()) {
      apply_limit(memory, root / group, unified ? "memory.max" : "memory.limit_in_bytes",
                  unified ? "memory.current" : "memory.usage_in_bytes");
      if (group.empty()) break;
    }
  }
  return memory;
}

Bytes resident_bytes() { return read_field("/proc/self/status", "VmRSS:") * 1_KiB; }

Bytes peak_resident_bytes() { return read_field("/proc/self/status", "VmHWM:") * 1_KiB; }

}  // namespace snug::cpu
