#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "snug/runtime/bytes.h"

namespace snug {

struct DeviceOptions {
  /// Lets snug shrink the CUDA context's stack limit, which saves hundreds of MiB, and replay steps as CUDA graphs,
  /// which speeds up small ones. Leave it off if other code in the process uses the GPU.
  bool exclusive = false;
  /// The most room that a GPU's convolution or matrix product gets for partial sums.
  Bytes workspace_limit = 32_MiB;
  /// Keeps snug's own kernels to what this older GPU architecture offers, such as 86 or 75. 0 means the card's own.
  int architecture = 0;
  /// How long a rank waits for the others before it takes them for lost.
  double timeout_seconds = 300;
};

class DeviceImpl;

/// A device, or a profile of one that can be planned for but runs nothing. Opening one takes no device memory.
/// A GPU keeps a trainer's cuDNN and cuBLASLt handles for the next one, so it must not outlive a `cudaDeviceReset`.
class Device {
 public:
  /// "cpu", "cuda:0", or a profile's name.
  std::string name() const;
  /// "NVIDIA H100 80GB HBM3"
  std::string description() const;
  bool is_gpu() const;
  bool is_profile() const;
  Bytes total_bytes() const;
  /// Now, and within any cgroup limit.
  Bytes free_bytes() const;
  /// Why "auto" chose the CPU; empty otherwise.
  std::string note() const;
  /// This process's number, and how many train together. They are 0 and 1 unless the device is from `join_ranks`.
  int rank() const;
  int ranks() const;

 private:
  friend class DeviceImpl;
  explicit Device(std::shared_ptr<DeviceImpl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<DeviceImpl> impl_;
};

/// Opens "auto", "cpu", "cuda", "cuda:N" (numbered after CUDA_VISIBLE_DEVICES) or a profile such as "h100".
Device open_device(std::string_view name, const DeviceOptions& options = {});

/// How many threads snug's planner, loaders and CPU kernels use, in the whole process. Call it before planning. 0
/// restores the default, which is every core that the process may use, or OMP_NUM_THREADS. It changes no result.
void set_thread_count(int threads);

/// The CPU, each visible GPU, and the built-in profiles.
std::vector<Device> list_devices();

}  // namespace snug
