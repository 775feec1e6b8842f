#include "snug/runtime/cpu/communicator.h"

#include <algorithm>
#include <condition_variable>
#include <thread>

#include "snug/runtime/error.h"

namespace snug::cpu {
namespace {

using Kind = Collective::Kind;

class HostCommunicator final : public Communicator {
 public:
  explicit HostCommunicator(Peers& all) : Communicator(all) {
    if (peers.allows_threads()) worker_ = std::jthread([this](const std::stop_token& stop) { work(stop); });
  }

  void start(Kind kind, std::span<const Tensor> parts) override {
    const std::lock_guard lock(mutex_);
    for (const Tensor& part : parts) queue_.push_back({kind, {part.data, static_cast<size_t>(part.bytes())}});
    changed_.notify_all();
  }

  void finish() override {
    abandon();
    peers.check();
  }

  void abandon() override {
    std::unique_lock lock(mutex_);
    while (!worker_.joinable() && !queue_.empty()) run_first(lock);
    changed_.wait(lock, [&] { return queue_.empty(); });
  }

 private:
  struct Part {
    Kind kind;
    std::span<std::byte> bytes;
  };

  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return !queue_.empty(); })) run_first(lock);
  }

  void run_first(std::unique_lock<std::mutex>& lock) {
    const Part part = queue_.front();
    lock.unlock();
    try {
      run(part);
    } catch (const std::exception& error) {
      peers.lose(error.what());
    }
    lock.lock();
    queue_.pop_front();
    changed_.notify_all();
  }

  void run(const Part& part) {
    const bool sums = part.kind == Kind::all_reduce || part.kind == Kind::reduce_scatter;
    if (part.kind == Kind::all_reduce || part.kind == Kind::broadcast)
      return run(sums, part.bytes, sums ? Transport::kEveryRank : 0);
    const size_t shard = part.bytes.size() / peers.size();
    for (int owner = 0; owner < peers.size(); ++owner) run(sums, part.bytes.subspan(owner * shard, shard), owner);
  }

  // A little at a time, as a transport's own buffers grow with the message, and the budget covers them.
  void run(bool sums, std::span<std::byte> bytes, int root) {
    const size_t most = std::max<size_t>(64_KiB, 2_MiB / peers.size() / kAlignment * kAlignment);
    for (size_t at = 0; at < bytes.size(); at += most) {
      const std::span chunk = bytes.subspan(at, std::min(most, bytes.size() - at));
      peers.use([&](Transport& transport, const Transport::Patience& patience) {
        sums ? transport.sum({reinterpret_cast<float*>(chunk.data()), chunk.size() / sizeof(float)}, root, patience)
             : transport.broadcast(chunk, root, patience);
      });
    }
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Part> queue_;  // the first may be running
  std::jthread worker_;     // none if the application's MPI forbids it
};

}  // namespace

std::unique_ptr<Communicator> make_communicator(Peers& peers) { return std::make_unique<HostCommunicator>(peers); }

}  // namespace snug::cpu
