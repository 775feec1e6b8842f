#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <exception>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/cuda/card.h"
#include "snug/runtime/cuda/communicator.h"
#include "snug/runtime/cuda/context.h"
#include "snug/runtime/cuda/jit.h"
#include "snug/runtime/cuda/mailboxes.h"
#include "snug/runtime/cuda/on_card.h"
#include "snug/runtime/cuda/recording.h"
#include "snug/runtime/exec/step_plan.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ir/op.h"

namespace snug::cuda {
namespace {

// Moves a call's operands side by side into `scratch`, keeping those that share an address together. Returns the bytes
// that they take.
Bytes relocate(Call& call, std::byte* scratch, std::span<const std::byte> pinned) {
  std::map<const std::byte*, Bytes> offsets;
  Bytes end = 0;
  const auto moved = [&](std::byte* address, Bytes bytes) {
    if (address >= pinned.data() && address < pinned.data() + pinned.size()) return address;
    const auto [entry, fresh] = offsets.try_emplace(address, end);
    if (fresh) end += round_up(bytes, kAlignment);
    return scratch ? scratch + entry->second : nullptr;
  };
  for (Tensor& tensor : call.inputs) tensor.data = moved(tensor.data, tensor.bytes());
  for (Tensor& tensor : call.outputs) tensor.data = moved(tensor.data, tensor.bytes());
  if (!call.workspace.empty())
    call.workspace = {moved(call.workspace.data(), std::ssize(call.workspace)), call.workspace.size()};
  return end;
}

// Names the work queued meanwhile for NVIDIA's profilers.
struct NamedRange {
  explicit NamedRange(const std::string& name) { nvtxRangePushA(name.c_str()); }
  NamedRange(const NamedRange&) = delete;
  NamedRange& operator=(const NamedRange&) = delete;
  ~NamedRange() { nvtxRangePop(); }
};

// The current card belongs to the thread, and a trainer may be used from any, so each entry selects it.
class CudaBackend final : public Backend {
 public:
  CudaBackend(std::shared_ptr<Card> card, Peers& peers, int sharers)
      : card_(std::move(card)),
        peers_(peers),
        sharers_(sharers),
        baseline_(card_->options.exclusive ? card_->when_opened : card_->meter.read()) {
    const OnCard selected(card_->index);
    settle();
    context_ = card_->contexts->take();
    if (!context_) context_ = std::make_unique<Context>(card_->index, card_->options.architecture, card_->cache, [] {});
    context_->set_after_trial([this] {
      ++trials_;
      settle();
    });
  }
  CudaBackend(const CudaBackend&) = delete;
  CudaBackend& operator=(const CudaBackend&) = delete;
  ~CudaBackend() override {
    const OnCard selected(card_->index, std::nothrow);
    communicator_.reset();
    // After a failure, such as a full card, the context may remember refusals that would not be repeated.
    if (std::uncaught_exceptions() == 0 && cudaStreamSynchronize(context_->stream()) == cudaSuccess)
      card_->contexts->keep(std::move(context_));
    context_.reset();
  }

  Allocation allocate(Bytes bytes) override {
    const OnCard selected(card_->index);
    return allocate_device(bytes);
  }
  Allocation allocate_pinned(Bytes bytes) override {
    const OnCard selected(card_->index);
    return cuda::allocate_pinned(bytes);
  }
  void write(std::byte* target, std::span<const std::byte> host) override {
    const OnCard selected(card_->index);
    check(cudaMemcpyAsync(target, host.data(), host.size(), cudaMemcpyDefault, stream()), "write memory");
    wait();
  }
  void read(const std::byte* source, std::span<std::byte> host) override {
    const OnCard selected(card_->index);
    check(cudaMemcpyAsync(host.data(), source, host.size(), cudaMemcpyDefault, stream()), "read memory");
    wait();
  }
  void fill(std::span<std::byte> target, uint8_t value) override {
    const OnCard selected(card_->index);
    check(cudaMemsetAsync(target.data(), value, target.size(), stream()), "fill memory");
  }
  std::unique_ptr<Inbox> make_inbox(std::span<std::byte> target) override {
    const OnCard selected(card_->index);
    return cuda::make_inbox(stream(), target);
  }
  std::unique_ptr<Outbox> make_outbox(std::span<const std::byte> source) override {
    const OnCard selected(card_->index);
    return cuda::make_outbox(stream(), source);
  }

  void rehearse(std::span<const Call> calls, std::span<const std::byte> pinned) override {
    const OnCard selected(card_->index);
    std::vector<std::string> sources;
    for (const Call& call : calls)
      std::ranges::move(call.op->cuda_sources(call, *context_), std::back_inserter(sources));
    context_->library<Jit>().prepare(sources);

    Bytes largest = kAlignment;
    for (Call call : calls) largest = std::max(largest, relocate(call, nullptr, pinned));
    const Allocation scratch = allocate(largest);
    for (Call call : calls) {
      // Zeros are valid as labels, indices and counts too.
      fill({scratch.get(), static_cast<size_t>(relocate(call, scratch.get(), pinned))}, 0);
      run_alone(call);
    }
    used_bytes();
  }

  int64_t trials() const override { return trials_; }

  void run(const Call& call) override {
    const NamedRange range(call.label);
    try {
      const OnCard selected(card_->index);
      call.op->run_cuda(call, *context_);
      check(cudaPeekAtLastError(), "launch a kernel");
    } catch (const InputError& error) {
      reject("{}: {}", call.label, error.what());
    } catch (const Error& error) {
      fail("{}: {}", call.label, error.what());
    }
  }

  std::function<void()> record(std::span<const Call> calls) override {
    const auto queue = [this, calls] {
      for (const Call& call : calls) run(call);
    };
    // While a stream is being recorded, CUDA fails any other thread that waits for the device, and the recording too.
    if (!card_->options.exclusive) return queue;
    const OnCard selected(card_->index);
    return [this, launch = record_graph(stream(), queue)] {
      const OnCard selected(card_->index);
      launch();
    };
  }

  std::vector<double> time(std::span<const Call> calls) override {
    const OnCard selected(card_->index);
    std::vector<Event> marks;
    for (size_t i = 0; i <= calls.size(); ++i) marks.push_back(make_event(true));
    for (size_t i = 0; i <= calls.size(); ++i) {
      check(cudaEventRecord(marks[i].get(), stream()), "start a timer");
      if (i < calls.size()) run(calls[i]);
    }
    std::vector<double> seconds(calls.size());
    for (size_t i = 0; i < calls.size(); ++i) seconds[i] = seconds_between(marks[i], marks[i + 1]);
    return seconds;
  }

  void wait() override {
    const OnCard selected(card_->index);
    check(cudaStreamSynchronize(stream()), "finish its work");
  }

  Communicator& communicator() override {
    const OnCard selected(card_->index);
    if (!communicator_) communicator_ = make_communicator(peers_, *card_, sharers_, stream());
    return *communicator_;
  }

  Bytes used_bytes() override {
    const Bytes used = card_->meter.read().taken_since(baseline_, sharers_);
    peak_ = std::max(peak_, used);
    return used;
  }
  Bytes peak_bytes() override { return std::max(used_bytes(), peak_); }

 private:
  cudaStream_t stream() const { return context_->stream(); }

  // The driver keeps a stack for every thread that could run, and grows it again only for a kernel that needs one.
  void settle() {
    used_bytes();
    if (card_->options.exclusive) check(cudaDeviceSetLimit(cudaLimitStackSize, 0), "shrink the stack");
  }

  std::shared_ptr<Card> card_;
  Peers& peers_;
  int sharers_;
  MemoryMeter::Reading baseline_;
  Bytes peak_ = 0;
  int64_t trials_ = 0;
  std::unique_ptr<Context> context_;
  std::unique_ptr<Communicator> communicator_;
};

}  // namespace

std::unique_ptr<Backend> start_backend(std::shared_ptr<Card> card, Peers& peers, int sharers) {
  return std::make_unique<CudaBackend>(std::move(card), peers, sharers);
}

}  // namespace snug::cuda
