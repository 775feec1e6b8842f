#include "snug/runtime/ranks/transport.h"

#include <algorithm>
#include <thread>

namespace snug {

void back_off(std::chrono::steady_clock::time_point waiting_since) {
  using Clock = std::chrono::steady_clock;
  using std::chrono_literals::operator""us;
  const Clock::duration pause = std::min<Clock::duration>((Clock::now() - waiting_since) / 16, 1000us);
  // Not a yield, which on a busy machine gives away a whole time slice.
  if (pause >= 10us) std::this_thread::sleep_for(pause);
}

}  // namespace snug
