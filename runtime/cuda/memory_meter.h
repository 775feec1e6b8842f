#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "snug/runtime/cpu/host_memory.h"

namespace snug::cuda {

/// A card's memory as nvidia-smi counts it. Unlike CUDA's own query, that needs no context and so takes none.
class MemoryMeter {
 public:
  struct Reading {
    Bytes total = 0;
    Bytes free = 0;
    Bytes used = 0;
    std::optional<Bytes> own;  // absent with no context, under WSL2, and in a container that hides process ids

    /// What this process has taken since `earlier`. Without `own` it includes what others took or freed meanwhile,
    /// and is the mean of the `sharers`, which are ranks that run one plan on this card.
    Bytes taken_since(const Reading& earlier, int sharers = 1) const;
  };

  /// All that it learns from the machine.
  struct Platform {
    /// One of NVML's functions, or null.
    std::function<void*(const char* name)> nvml;
    std::string bus;
    std::string uuid;      // as nvidia-smi prints it, without "GPU-" or "MIG-"
    bool unified = false;  // the card's memory is the host's
    /// CUDA's own figures. Asking starts a context.
    std::function<cpu::HostMemory()> ask_cuda;
  };

  explicit MemoryMeter(int device);
  explicit MemoryMeter(Platform platform);

  Reading read() const;
  /// By process id. A container may hide them.
  std::map<unsigned, Bytes> users() const;
  std::string driver_version() const;

 private:
  template <typename... Args>
  bool ask_nvml(const char* name, Args... args) const;

  Platform platform_;
  void* card_ = nullptr;  // NVML's handle, if it has one
};

}  // namespace snug::cuda
