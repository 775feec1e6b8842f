#include "snug/runtime/cpu/device.h"

#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/cpu/communicator.h"
#include "snug/runtime/cpu/host_memory.h"
#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ir/op.h"

namespace snug::cpu {
namespace {

// Work is done by the time it is "queued", so the host writes straight into the arena.
class DirectInbox final : public Inbox {
 public:
  explicit DirectInbox(std::byte* target) : target_(target) {}
  std::byte* open() override { return target_; }
  void send(const std::function<void()>& reader) override { reader(); }

 private:
  std::byte* target_;
};

class CopiedOutbox final : public Outbox {
 public:
  explicit CopiedOutbox(std::span<const std::byte> source) : source_(source) {}
  void request() override { copy_.assign(source_.begin(), source_.end()); }
  const std::byte* wait() override { return copy_.data(); }

 private:
  std::span<const std::byte> source_;
  std::vector<std::byte> copy_;
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(Peers& peers) : peers_(peers) {}

  Allocation allocate(Bytes bytes) override {
    constexpr Bytes kPage = 4_KiB;
    malloc_trim(0);  // what planning freed would otherwise stay resident, beside the arena
    auto* memory = static_cast<std::byte*>(std::aligned_alloc(kPage, round_up(bytes, kPage)));
    if (!memory) fail("the system refused {} of memory", format_bytes(bytes));
    madvise(memory, bytes, MADV_HUGEPAGE);
    return {memory, [](std::byte* pointer) { std::free(pointer); }};
  }
  Allocation allocate_pinned(Bytes bytes) override { return allocate(bytes); }
  void write(std::byte* target, std::span<const std::byte> host) override {
    std::memcpy(target, host.data(), host.size());
  }
  void read(const std::byte* source, std::span<std::byte> host) override {
    std::memcpy(host.data(), source, host.size());
  }
  void fill(std::span<std::byte> target, uint8_t value) override {
    parallel_for(std::ssize(target), 4_MiB, [&](Bytes at, Bytes count) { std::memset(&target[at], value, count); });
  }
  std::unique_ptr<Inbox> make_inbox(std::span<std::byte> target) override {
    return std::make_unique<DirectInbox>(target.data());
  }
  std::unique_ptr<Outbox> make_outbox(std::span<const std::byte> source) override {
    return std::make_unique<CopiedOutbox>(source);
  }

  void rehearse(std::span<const Call> /*calls*/, std::span<const std::byte> /*pinned*/) override {}
  void run(const Call& call) override { call.op->run_cpu(call); }
  std::function<void()> record(std::span<const Call> calls) override {
    return [calls] {
      for (const Call& call : calls) call.op->run_cpu(call);
    };
  }
  std::vector<double> time(std::span<const Call> calls) override {
    std::vector<double> seconds;
    for (const Call& call : calls) {
      const auto start = std::chrono::steady_clock::now();
      run(call);
      seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return seconds;
  }
  void wait() override {}
  Communicator& communicator() override {
    if (!communicator_) communicator_ = make_communicator(peers_);
    return *communicator_;
  }

  Bytes used_bytes() override { return resident_bytes(); }
  Bytes peak_bytes() override { return peak_resident_bytes(); }

 private:
  Peers& peers_;
  std::unique_ptr<Communicator> communicator_;
};

class CpuDevice final : public DeviceImpl {
 public:
  CpuDevice() : DeviceImpl("cpu") {}

  DeviceProfile profile() const override {
    constexpr Bytes kCodeAndFileBuffers = 24_MiB;
    constexpr Bytes kTilesPerThread = 2_MiB;
    const HostMemory memory = host_memory();
    const int threads = thread_count();
    return {.description = fmt::format("{} thread{}", threads, threads == 1 ? "" : "s"),
            .total_bytes = memory.total_bytes,
            .free_bytes = memory.free_bytes / sharers,
            .overhead_bytes = kCodeAndFileBuffers + threads * kTilesPerThread,
            .overhead_bytes_per_launch = 8_KiB,
            .bytes_per_second = 10e9 * std::min(threads, 8),
            .fp16_flops_per_second = 80e9 * threads,
            .fp32_flops_per_second = 80e9 * threads,
            .seconds_per_launch = 5e-6,
            .ranks_overhead_bytes = 32_MiB,
            .ranks_bytes_per_second = 2e9};
  }
  std::unique_ptr<Backend> start() override { return std::make_unique<CpuBackend>(*peers); }
};

}  // namespace

std::shared_ptr<DeviceImpl> open_cpu() { return std::make_shared<CpuDevice>(); }

}  // namespace snug::cpu
