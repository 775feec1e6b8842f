#include "snug/runtime/cpu/team.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <system_error>

namespace snug::cpu {

// An idle helper yields, so that it loses its core while it holds no work. The caller does not, as it would then wait
// for a whole time slice of another process. That is also why this is not std::atomic's wait.
void Team::Signal::wait_while(uint32_t seen, bool yielding) {
  const auto until = std::chrono::steady_clock::now() + std::chrono::microseconds(yielding ? 500 : 100);
  while (value == seen && std::chrono::steady_clock::now() < until) {
    if (yielding) std::this_thread::yield();
  }
  if (value != seen) return;
  ++sleepers;
  while (value == seen) syscall(SYS_futex, &value, FUTEX_WAIT_PRIVATE, seen, nullptr);
  --sleepers;
}

void Team::Signal::wake() {
  if (sleepers > 0) syscall(SYS_futex, &value, FUTEX_WAKE_PRIVATE, INT_MAX);
}

Team::Team(int size) : size_(size) {
  try {
    while (std::ssize(helpers_) + 1 < size) helpers_.emplace_back([this] { help(); });
  } catch (const std::system_error&) {
    return;  // a container may limit its threads, and fewer give the same results
  }
}

Team::~Team() {
  ending_ = true;
  ++loops_.value;
  loops_.wake();
}

void Team::run(int64_t count, const std::function<void(int64_t)>& work) {
  work_ = &work;
  count_ = count;
  next_ = 0;
  open_ = true;
  ++loops_.value;
  loops_.wake();
  take_shares();
  // A helper counts itself before it looks, so it either sees this or is waited for.
  open_ = false;
  for (uint32_t busy = 0; (busy = busy_helpers_.value) > 0;) busy_helpers_.wait_while(busy, false);
}

void Team::help() {
  for (uint32_t seen = 0; !ending_; loops_.wait_while(seen, true)) {
    seen = loops_.value;
    if (ending_) return;
    if (!open_) continue;
    ++busy_helpers_.value;
    if (open_) take_shares();
    if (--busy_helpers_.value == 0) busy_helpers_.wake();
  }
}

// Shares shrink toward the end, so that all finish together.
void Team::take_shares() {
  for (int64_t first = next_; first < count_;) {
    const int64_t end = first + std::max<int64_t>(1, (count_ - first) / (int64_t{2} * size_));
    if (!next_.compare_exchange_weak(first, end)) continue;
    while (first < end) (*work_)(first++);
  }
}

}  // namespace snug::cpu
