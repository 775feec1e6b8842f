#include "snug/runtime/cuda/memory_meter.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <span>

#include "snug/runtime/cuda/handles.h"
#include "snug/runtime/cuda/on_card.h"

// NVML comes with the driver, but its header does not come with every toolkit, so its few types are spelled out here.
namespace snug::cuda {
namespace {

struct NvmlMemory {
  unsigned version = sizeof(NvmlMemory) | 2U << 24;
  unsigned long long total = 0, reserved = 0, free = 0, used = 0;
};

constexpr unsigned long long kNotAvailable = ~0ULL;

struct NvmlProcess {
  unsigned pid = 0;
  unsigned long long used = 0;
  unsigned gpu_instance = 0, compute_instance = 0;
};

// A Jetson may have no NVML, and a container has it only with the "utility" capability.
void* find_in_nvml(const char* name) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  static const bool started = library && reinterpret_cast<int (*)()>(dlsym(library, "nvmlInit_v2"))() == 0;
  return started ? dlsym(library, name) : nullptr;
}

MemoryMeter::Platform platform_of(int device) {
  std::array<char, 32> bus{};
  check(cudaDeviceGetPCIBusId(bus.data(), bus.size(), device), "find the card");
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, device), "describe the card");
  std::string uuid;
  for (int i = 0; i < 16; ++i)
    uuid +=
        fmt::format("{}{:02x}", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "", static_cast<uint8_t>(card.uuid.bytes[i]));
  const auto ask_cuda = [device] {
    const OnCard selected(device);
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "read the card's memory");
    return cpu::HostMemory{static_cast<Bytes>(total), static_cast<Bytes>(free)};
  };
  return {find_in_nvml, bus.data(), uuid, card.integrated != 0, ask_cuda};
}

}  // namespace

Bytes MemoryMeter::Reading::taken_since(const Reading& earlier, int sharers) const {
  return std::max<Bytes>(0, own ? *own - earlier.own.value_or(0) : (used - earlier.used) / sharers);
}

template <typename... Args>
bool MemoryMeter::ask_nvml(const char* name, Args... args) const {
  void* function = platform_.nvml(name);
  return function && reinterpret_cast<int (*)(Args...)>(function)(args...) == 0;
}

MemoryMeter::MemoryMeter(int device) : MemoryMeter(platform_of(device)) {}

// NVML ignores CUDA_VISIBLE_DEVICES, so a card is found by its place on the bus. MIG slices share that, and each has
// a handle of its own.
MemoryMeter::MemoryMeter(Platform platform) : platform_(std::move(platform)) {
  unsigned sliced = 0;
  unsigned pending = 0;
  if (!ask_nvml("nvmlDeviceGetHandleByPciBusId_v2", platform_.bus.c_str(), &card_)) card_ = nullptr;
  if (!card_ || !ask_nvml("nvmlDeviceGetMigMode", card_, &sliced, &pending) || sliced == 0) return;
  if (!ask_nvml("nvmlDeviceGetHandleByUUID", ("MIG-" + platform_.uuid).c_str(), &card_)) card_ = nullptr;
}

MemoryMeter::Reading MemoryMeter::read() const {
  const auto from = [](cpu::HostMemory memory) {
    return Reading{memory.total_bytes, memory.free_bytes, memory.total_bytes - memory.free_bytes};
  };
  Reading reading;
  if (NvmlMemory memory; card_ && ask_nvml("nvmlDeviceGetMemoryInfo_v2", card_, &memory)) {
    reading = {static_cast<Bytes>(memory.total), static_cast<Bytes>(memory.free), static_cast<Bytes>(memory.used)};
  } else if (platform_.unified) {
    reading = from(cpu::host_memory());  // CUDA would take the page cache for used
  } else {
    return from(platform_.ask_cuda());  // no reading is from before the context, so `own` would leave that out
  }
  const std::map<unsigned, Bytes> all = users();
  if (const auto own = all.find(getpid()); own != all.end()) reading.own = own->second;
  return reading;
}

std::map<unsigned, Bytes> MemoryMeter::users() const {
  std::array<NvmlProcess, 256> processes{};
  auto count = static_cast<unsigned>(processes.size());
  if (!card_ || !ask_nvml("nvmlDeviceGetComputeRunningProcesses_v3", card_, &count, processes.data())) return {};
  std::map<unsigned, Bytes> bytes;
  for (const NvmlProcess& process : std::span(processes).first(count)) {
    // A process with a context holds something, so 0 too means that the driver does not know.
    if (process.used != kNotAvailable && process.used > 0) bytes[process.pid] = static_cast<Bytes>(process.used);
  }
  return bytes;
}

std::string MemoryMeter::driver_version() const {
  std::array<char, 96> version{};
  if (ask_nvml("nvmlSystemGetDriverVersion", version.data(), static_cast<unsigned>(version.size())))
    return version.data();
  int cuda = 0;
  cudaDriverGetVersion(&cuda);
  return fmt::format("for cuda {}", cuda);
}

}  // namespace snug::cuda
