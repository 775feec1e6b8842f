#include "snug/runtime/cuda/device.h"

#include <cudnn.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "snug/runtime/cuda/card.h"
#include "snug/runtime/cuda/compiler.h"
#include "snug/runtime/cuda/handles.h"
#include "snug/runtime/cuda/link_rate.h"
#include "snug/runtime/cuda/on_card.h"
#include "snug/runtime/cuda/overhead.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/gpu_profiles.h"

namespace snug::cuda {
namespace {

constexpr const char* kOverheadKey = "overhead bytes";

// A built-in profile, or else a guess from the card's own figures.
GpuProfile describe(int index, const cudaDeviceProp& card) {
  for (const GpuProfile& known : gpu_profiles()) {
    if (known.device.description == card.name) return known;
  }
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, index), "describe the card");
    return static_cast<double>(value);
  };
  const double cycles = card.multiProcessorCount * attribute(cudaDevAttrClockRate) * 1e3;
  const bool data_centre = card.minor == 0 && card.major >= 8 && card.major < 12;
  return estimate_gpu("", card.name, 10 * card.major + card.minor, static_cast<Bytes>(card.totalGlobalMem),
                      card.multiProcessorCount * card.maxThreadsPerMultiProcessor,
                      2e3 * attribute(cudaDevAttrMemoryClockRate) * card.memoryBusWidth / 8,
                      cycles * (!data_centre      ? 512
                                : card.major == 8 ? 2048
                                                  : 4096),
                      cycles * 256);
}

class GpuDevice final : public DeviceImpl {
 public:
  GpuDevice(int index, const DeviceOptions& options) : DeviceImpl(fmt::format("cuda:{}", index)) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index), "describe the card");
    base_ = profile_for(describe(index, properties), options);
    if (properties.integrated != 0) base_.link_bytes_per_second = 0;  // offloading would free nothing
    uuid_.assign(properties.uuid.bytes, sizeof(properties.uuid.bytes));
    const MemoryMeter meter(index);
    const std::string setup = fmt::format("{} driver {} cuda {} cudnn {}", base_.description, meter.driver_version(),
                                          CUDART_VERSION, cudnnGetVersion());
    card_ = std::make_shared<Card>(
        Card{index, options, meter, meter.read(), TuningCache(setup), std::make_unique<ContextPool>(index)});
  }

  DeviceProfile profile() const override {
    DeviceProfile profile = base_;
    const MemoryMeter::Reading memory = card_->meter.read();
    profile.total_bytes = memory.total;
    profile.free_bytes = memory.free / sharers;
    if (const Bytes remembered = remembered_overhead(); remembered > 0) {
      profile.overhead_bytes = base_.overhead_known ? std::max(remembered, base_.overhead_bytes) : remembered;
      profile.overhead_known = true;
    }
    profile.link_bytes_per_second = link_rate_to_plan_with(card_->cache.find(link_key()), base_.link_bytes_per_second);
    return profile;
  }

  std::unique_ptr<Backend> start() override { return start_backend(card_, *peers, sharers); }
  std::string identity() const override { return uuid_; }

  std::string other_users() const override {
    std::string text;
    for (const auto& [pid, bytes] : card_->meter.users()) {
      if (pid == static_cast<unsigned>(getpid())) continue;
      std::string program = "a process";
      std::getline(std::ifstream(fmt::format("/proc/{}/comm", pid)), program);
      text += fmt::format("{}{} (pid {}) holds {}", text.empty() ? "" : ", ", program, pid, format_bytes(bytes));
    }
    return text;
  }

  Bytes learn_overhead(Bytes measured) override {
    const Overhead overhead = judge_overhead({.measured = measured,
                                              .own = card_->meter.read().own.has_value(),
                                              .exclusive = card_->options.exclusive,
                                              .ranks = peers->size() > 1,
                                              .remembered = remembered_overhead()},
                                             profile());
    if (overhead.to_remember) card_->cache.set(kOverheadKey, std::to_string(*overhead.to_remember));
    return overhead.bytes;
  }

  // Only once, so that equal runs get equal plans.
  double learn_link_rate() override {
    if (base_.link_bytes_per_second > 0 && card_->cache.find(link_key()).empty()) {
      const OnCard selected(card_->index);
      card_->cache.set(link_key(), fmt::format("{:.0f}", measure_link_rate()));
    }
    return profile().link_bytes_per_second;
  }

 private:
  std::string link_key() const { return fmt::format("link of {:02x}", fmt::join(std::as_bytes(std::span(uuid_)), "")); }
  Bytes remembered_overhead() const {
    return card_->options.exclusive ? read_remembered_overhead(card_->cache.find(kOverheadKey)) : 0;
  }

  DeviceProfile base_;
  std::string uuid_;
  std::shared_ptr<Card> card_;
};

}  // namespace

int count_gpus(std::string& why_none) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return count;
  cudaGetLastError();
  int driver = 0;
  cudaDriverGetVersion(&driver);
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  why_none = driver == 0                              ? "no NVIDIA driver is installed"
             : status == cudaErrorNoDevice && visible ? fmt::format("CUDA_VISIBLE_DEVICES='{}' leaves no GPU", visible)
                                                      : cudaGetErrorString(status);
  return 0;
}

std::shared_ptr<DeviceImpl> open_gpu(int index, const DeviceOptions& options) {
  nvrtc_version();  // refuses the card if there is no NVRTC
  return std::make_shared<GpuDevice>(index, options);
}

}  // namespace snug::cuda
