#include "snug/runtime/cuda/mailboxes.h"

namespace snug::cuda {
namespace {

class PinnedInbox final : public Inbox {
 public:
  PinnedInbox(cudaStream_t queue, std::span<std::byte> target)
      : queue_(queue), target_(target), host_(allocate_pinned(std::ssize(target))) {
    // Bytes that the host never fills, such as guards, then go back unchanged.
    check(cudaMemcpyAsync(host_.get(), target.data(), target.size(), cudaMemcpyDefault, queue), "read memory");
    check(cudaStreamSynchronize(queue), "read memory");
  }
  PinnedInbox(const PinnedInbox&) = delete;
  PinnedInbox& operator=(const PinnedInbox&) = delete;
  ~PinnedInbox() override { cudaStreamSynchronize(uploads_.get()); }

  std::byte* open() override {
    check(cudaEventSynchronize(arrived_.get()), "upload a batch");
    return host_.get();
  }

  void send(const std::function<void()>& reader) override {
    constexpr const char* kWhat = "upload a batch";
    check(cudaStreamWaitEvent(uploads_.get(), read_.get()), kWhat);
    check(cudaMemcpyAsync(target_.data(), host_.get(), target_.size(), cudaMemcpyDefault, uploads_.get()), kWhat);
    check(cudaEventRecord(arrived_.get(), uploads_.get()), kWhat);
    check(cudaStreamWaitEvent(queue_, arrived_.get()), kWhat);
    reader();
    check(cudaEventRecord(read_.get(), queue_), kWhat);
  }

 private:
  cudaStream_t queue_;
  std::span<std::byte> target_;
  Allocation host_;
  Stream uploads_ = make_stream();
  Event arrived_ = make_event();
  Event read_ = make_event();
};

class PinnedOutbox final : public Outbox {
 public:
  PinnedOutbox(cudaStream_t queue, std::span<const std::byte> source)
      : queue_(queue), source_(source), host_(allocate_pinned(std::ssize(source))) {}

  void request() override {
    check(cudaMemcpyAsync(host_.get(), source_.data(), source_.size(), cudaMemcpyDeviceToHost, queue_),
          "read a result");
    check(cudaEventRecord(arrived_.get(), queue_), "read a result");
  }
  const std::byte* wait() override {
    check(cudaEventSynchronize(arrived_.get()), "finish a step");
    return host_.get();
  }

 private:
  cudaStream_t queue_;
  std::span<const std::byte> source_;
  Allocation host_;
  Event arrived_ = make_event();
};

}  // namespace

std::unique_ptr<Inbox> make_inbox(cudaStream_t queue, std::span<std::byte> target) {
  return std::make_unique<PinnedInbox>(queue, target);
}

std::unique_ptr<Outbox> make_outbox(cudaStream_t queue, std::span<const std::byte> source) {
  return std::make_unique<PinnedOutbox>(queue, source);
}

}  // namespace snug::cuda
