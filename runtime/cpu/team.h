#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>
#include <vector>

namespace snug::cpu {

/// Threads that help one caller with its loops. The caller waits only for a helper that has taken part of the loop,
/// never for one to turn up, as OpenMP's barrier does: on a busy core that can take a whole time slice for each loop.
class Team {
 public:
  /// `size` includes the caller.
  explicit Team(int size);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  int size() const { return size_; }
  /// Calls `work`, which must not throw, with each number below `count`.
  void run(int64_t count, const std::function<void(int64_t)>& work);

 private:
  // A number that threads wait on: awake at first, and then asleep.
  struct alignas(64) Signal {
    std::atomic<uint32_t> value = 0;
    std::atomic<int> sleepers = 0;

    void wait_while(uint32_t seen, bool yielding);
    void wake();
  };

  void help();
  void take_shares();

  int size_;
  const std::function<void(int64_t)>* work_ = nullptr;
  int64_t count_ = 0;
  std::atomic<bool> open_ = false;  // the two above may be read
  std::atomic<bool> ending_ = false;
  Signal loops_;
  Signal busy_helpers_;
  alignas(64) std::atomic<int64_t> next_ = 0;
  std::vector<std::jthread> helpers_;
};

}  // namespace snug::cpu
