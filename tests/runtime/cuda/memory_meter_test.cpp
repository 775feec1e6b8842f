// NVML's answers on machines that the tests do not run on, as its reference describes them. No GPU is needed.

#include "snug/runtime/cuda/memory_meter.h"

#include <unistd.h>

#include <algorithm>

#include "snug/runtime/cuda/link_rate.h"
#include "snug/runtime/cuda/overhead.h"
#include "snug/runtime/gpu_profiles.h"
#include "tests/support/fixtures.h"

namespace snug::cuda {
namespace {

enum NvmlStatus : uint8_t { kSuccess = 0, kNotSupported = 3, kNoPermission = 4, kNotFound = 6 };

struct FakeNvml {
  bool present = true;
  bool sliced = false;
  bool finds_slice = true;
  int card_status = kSuccess;
  Bytes used = 1_GiB;
  std::map<unsigned, uint64_t> processes;
};

FakeNvml& nvml() {
  static FakeNvml answers;
  return answers;
}

char whole_card = 0;
char slice = 0;

int by_bus(const char* /*bus*/, void** handle) { return *handle = &whole_card, kSuccess; }
int by_uuid(const char* uuid, void** handle) {
  return nvml().finds_slice && std::string(uuid) == "MIG-0123" ? (*handle = &slice, kSuccess) : kNotFound;
}
int mig_mode(void* /*handle*/, unsigned* current, unsigned* /*pending*/) {
  return nvml().sliced ? (*current = 1, kSuccess) : kNotSupported;
}
int memory_info(void* handle, void* memory) {
  auto* words = static_cast<Bytes*>(memory);  // version, total, reserved, free, used
  words[1] = handle == &slice ? 10_GiB : 80_GiB;
  words[3] = words[1] - nvml().used;
  words[4] = nvml().used;
  return handle == &slice ? kSuccess : nvml().card_status;
}
int running_processes(void* /*handle*/, unsigned* count, void* list) {
  *count = 0;
  for (const auto& [pid, used] : nvml().processes)
    std::ranges::copy(std::vector<uint64_t>{pid, used, 0}, static_cast<uint64_t*>(list) + size_t{3} * (*count)++);
  return kSuccess;
}

MemoryMeter meter_on(const FakeNvml& machine, bool unified = false) {
  nvml() = machine;
  const auto find = [](const char* name) {
    std::map<std::string, void*> functions{
        {"nvmlDeviceGetHandleByPciBusId_v2", reinterpret_cast<void*>(by_bus)},
        {"nvmlDeviceGetHandleByUUID", reinterpret_cast<void*>(by_uuid)},
        {"nvmlDeviceGetMigMode", reinterpret_cast<void*>(mig_mode)},
        {"nvmlDeviceGetMemoryInfo_v2", reinterpret_cast<void*>(memory_info)},
        {"nvmlDeviceGetComputeRunningProcesses_v3", reinterpret_cast<void*>(running_processes)}};
    return nvml().present ? functions[name] : nullptr;
  };
  return MemoryMeter({find, "0000:01:00.0", "0123", unified, [] { return cpu::HostMemory{9_GiB, 8_GiB}; }});
}

TEST(MemoryMeter, OpensMigSlicesUnifiedMemoryAndMachinesWithoutNvml) {
  EXPECT_EQ(meter_on({}).read().free, 79_GiB);
  EXPECT_EQ(meter_on({.sliced = true, .card_status = kNoPermission}).read().free, 9_GiB);
  // With privileges the whole card answers, for all its slices together.
  EXPECT_EQ(meter_on({.sliced = true}).read().total, 10_GiB);
  EXPECT_EQ(meter_on({.sliced = true, .finds_slice = false}).read().free, 8_GiB);
  EXPECT_EQ(meter_on({.card_status = kNotSupported}, true).read().total, cpu::host_memory().total_bytes);
  const MemoryMeter bare = meter_on({.present = false});
  EXPECT_EQ(bare.read().free, 8_GiB);
  EXPECT_NE(bare.driver_version(), "");
}

// Start-up takes 300 MiB, while a neighbour takes `neighbour`.
Overhead overhead_with(const std::map<unsigned, uint64_t>& processes, Bytes neighbour, bool ranks = false) {
  const MemoryMeter meter = meter_on({.used = 4_GiB});
  const MemoryMeter::Reading before = meter.read();
  nvml().used += 300_MiB + neighbour;
  nvml().processes = processes;
  const MemoryMeter::Reading after = meter.read();
  return judge_overhead({after.taken_since(before), after.own.has_value(), true, ranks}, gpu_profiles().back().device);
}

TEST(MemoryMeter, OnlyTheProcessesOwnFigureLowersTheOverheadOrIsRemembered) {
  const auto self = static_cast<unsigned>(getpid());
  const Bytes guess = gpu_profiles().back().device.overhead_bytes;
  const Overhead bare_metal = overhead_with({{self, 300_MiB}}, -2_GiB);
  EXPECT_EQ(bare_metal.bytes, 324_MiB);
  EXPECT_EQ(bare_metal.to_remember, 324_MiB);

  // No list, the host's process ids, WSL2's "not available", 0, and a figure that no context could have.
  for (const auto& processes : std::vector<std::map<unsigned, uint64_t>>{
           {}, {{self + 1, 300_MiB}}, {{self, ~uint64_t{0}}}, {{self, 0}}, {{self, 1_MiB}}}) {
    for (const Bytes neighbour : {-2_GiB, -290_MiB, 0_MiB, 20_GiB}) {
      const Overhead overhead = overhead_with(processes, neighbour);
      EXPECT_GE(overhead.bytes, guess);
      EXPECT_LE(overhead.bytes, guess + 1_GiB);
      EXPECT_FALSE(overhead.to_remember);
      EXPECT_GT(overhead_with(processes, neighbour, true).bytes, guess);
    }
  }
  EXPECT_EQ(overhead_with({}, 400_MiB).bytes, 724_MiB);
}

TEST(MemoryMeter, AnImpossibleFigureInTheCacheIsPassedOver) {
  EXPECT_EQ(read_remembered_overhead(std::to_string(324_MiB)), 324_MiB);
  for (const char* text : {"25165824", "-1073741824", ""}) EXPECT_EQ(read_remembered_overhead(text), 0);
}

TEST(LinkRate, OnlyOneThatIsFarFromTheExpectedIsPlannedWith) {
  EXPECT_DOUBLE_EQ(link_rate_to_plan_with("25000000000", 50e9), 23e9);
  EXPECT_DOUBLE_EQ(link_rate_to_plan_with("25000000000", 11e9), 23e9);
  EXPECT_EQ(link_rate_to_plan_with("25000000000", 0), 0);
  for (const char* text : {"53000000000", "-1", ""}) EXPECT_EQ(link_rate_to_plan_with(text, 50e9), 50e9);
}

}  // namespace
}  // namespace snug::cuda
