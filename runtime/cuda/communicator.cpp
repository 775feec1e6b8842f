#include "snug/runtime/cuda/communicator.h"

#include "snug/runtime/fail.h"

#ifdef SNUG_NCCL_HEADER
#include SNUG_NCCL_HEADER

#include <cstdlib>
#include <thread>
#include <utility>

#include "snug/runtime/shared_library.h"

namespace snug::cuda {
namespace {

using Clock = std::chrono::steady_clock;
using Kind = Collective::Kind;

const SharedLibrary& nccl_library() {
  try {
    static const SharedLibrary library(fmt::format("libnccl.so.{}", NCCL_MAJOR));
    return library;
  } catch (const Error& error) {
    reject("ranks on GPUs need NCCL; install it (libnccl2 from NVIDIA's repository): {}", error.what());
  }
}

#define SNUG_NCCL(function) nccl_library().find<decltype(function)>(#function)

void require(ncclResult_t status) {
  if (status == ncclSuccess || status == ncclInProgress) return;
  fail("NCCL failed, perhaps as a rank is gone: {}; NCCL_DEBUG=WARN shows more", SNUG_NCCL(ncclGetErrorString)(status));
}

// Its few blocks then start as soon as any multiprocessor has room, not after the backward pass's queued ones.
Stream make_urgent_stream() {
  int least = 0;
  int greatest = 0;
  cudaStream_t stream = nullptr;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "make a stream");
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, greatest), "make a stream");
  return {stream, cudaStreamDestroy};
}

// NCCL refuses two ranks on a card, unless it takes them for two machines. What the user has set stays.
void configure(const Peers& peers, const Card& card, int sharers) {
  if (card.options.exclusive && sharers > 1)
    setenv("NCCL_HOSTID", fmt::format("snug-rank-{}", peers.rank()).c_str(), 0);
}

// No call blocks, and a thread watches what is queued. A kernel that waits for a lost rank would hold up the stream and
// the host for ever, and only aborting the communicator ends it.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Peers& all, const Card& card, int sharers, cudaStream_t queue) : Communicator(all), queue_(queue) {
    configure(peers, card, sharers);
    ncclUniqueId id{};
    peers.together("connecting", [&] {
      nccl_library();
      if (peers.leads()) require(SNUG_NCCL(ncclGetUniqueId)(&id));
    });
    id = peers.gather("connecting", id)[0];
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    call([&] { require(SNUG_NCCL(ncclCommInitRankConfig)(&nccl_, peers.size(), id, peers.rank(), &config)); });
    watchdog_ = std::jthread([this, index = card.index](const std::stop_token& stop) { watch(index, stop); });
  }
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;
  ~NcclCommunicator() override {
    cudaStreamSynchronize(stream_.get());
    // Finalising sends what is still on its way to the others, but may wait for ranks that have not heard of an error.
    if (std::uncaught_exceptions() > 0) {
      abandon();
      return;
    }
    try {
      call([&] { require(SNUG_NCCL(ncclCommFinalize)(nccl_)); });
      const std::lock_guard lock(mutex_);
      SNUG_NCCL(ncclCommDestroy)(std::exchange(nccl_, nullptr));
    } catch (const Error&) {
      return;  // it has been aborted
    }
  }

  void start(Kind kind, std::span<const Tensor> parts) override {
    call([&] {
      check(cudaEventRecord(ready_.get(), queue_), kWhat);
      check(cudaStreamWaitEvent(stream_.get(), ready_.get()), kWhat);
      require(SNUG_NCCL(ncclGroupStart)());
      try {
        for (const Tensor& part : parts) require(queue(kind, part.data, part.bytes()));
      } catch (const Error&) {
        SNUG_NCCL(ncclGroupEnd)();  // an open group would hold back this thread's later calls
        throw;
      }
      require(SNUG_NCCL(ncclGroupEnd)());
    });
    const std::lock_guard lock(mutex_);
    check(cudaEventRecord(flights_.emplace_back(make_event()).get(), stream_.get()), kWhat);
    if (flights_.size() == 1) progressed_ = Clock::now();
  }

  void finish() override {
    check(cudaEventRecord(done_.get(), stream_.get()), kWhat);
    check(cudaStreamWaitEvent(queue_, done_.get()), kWhat);
  }

  void abandon() final {
    const std::lock_guard lock(mutex_);
    abort();
  }

 private:
  static constexpr const char* kWhat = "queue a collective";

  ncclResult_t queue(Kind kind, std::byte* data, size_t bytes) const {
    const size_t shard = bytes / peers.size();
    std::byte* own = data + peers.rank() * shard;
    cudaStream_t stream = stream_.get();
    switch (kind) {
      case Kind::all_reduce:
        return SNUG_NCCL(ncclAllReduce)(data, data, bytes / sizeof(float), ncclFloat, ncclSum, nccl_, stream);
      case Kind::reduce_scatter:
        return SNUG_NCCL(ncclReduceScatter)(data, own, shard / sizeof(float), ncclFloat, ncclSum, nccl_, stream);
      case Kind::all_gather: return SNUG_NCCL(ncclAllGather)(own, data, shard, ncclChar, nccl_, stream);
      default: return SNUG_NCCL(ncclBroadcast)(data, data, bytes, ncclChar, 0, nccl_, stream);
    }
  }

  bool is_busy() const {
    ncclResult_t status = ncclSuccess;
    require(SNUG_NCCL(ncclCommGetAsyncError)(nccl_, &status));
    require(status);
    return status == ncclInProgress;
  }

  // Returns once NCCL has queued what `work` asked for.
  void call(const std::function<void()>& work) {
    const std::lock_guard lock(mutex_);
    try {
      peers.check();
      work();
      for (const auto since = Clock::now(); is_busy(); back_off(since)) peers.check_wait(since);
    } catch (const Error& error) {
      peers.lose(error.what());
      abort();
      throw;
    }
  }

  void watch(int card, const std::stop_token& stop) {
    cudaSetDevice(card);
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
      const std::lock_guard lock(mutex_);
      for (; !flights_.empty() && cudaEventQuery(flights_.front().get()) != cudaErrorNotReady; flights_.pop_front())
        progressed_ = Clock::now();
      if (flights_.empty() || !nccl_) continue;
      try {
        peers.check_wait(progressed_);
        is_busy();
      } catch (const Error& error) {
        peers.lose(error.what());  // first, so that nothing which then comes off the stream is believed
        abort();
      }
    }
  }

  void abort() {
    if (nccl_) SNUG_NCCL(ncclCommAbort)(std::exchange(nccl_, nullptr));
  }

  cudaStream_t queue_;
  Stream stream_ = make_urgent_stream();
  Event ready_ = make_event();
  Event done_ = make_event();
  std::mutex mutex_;
  ncclComm_t nccl_ = nullptr;
  std::deque<Event> flights_;  // one after each collective that may not be done
  Clock::time_point progressed_;
  std::jthread watchdog_;
};

}  // namespace

std::unique_ptr<Communicator> make_communicator(Peers& peers, const Card& card, int sharers, cudaStream_t queue) {
  return std::make_unique<NcclCommunicator>(peers, card, sharers, queue);
}

}  // namespace snug::cuda
#else
std::unique_ptr<snug::Communicator> snug::cuda::make_communicator(Peers& /*peers*/, const Card& /*card*/,
                                                                  int /*sharers*/, cudaStream_t /*queue*/) {
  reject(
      "ranks on GPUs need NCCL, and snug was built without it; install it (libnccl-dev from NVIDIA's repository) and "
      "build again");
}
#endif
