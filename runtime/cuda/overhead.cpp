#include "snug/runtime/cuda/overhead.h"

#include <algorithm>
#include <charconv>

namespace snug::cuda {
namespace {

// For what start-up cannot see yet: streams, the arena's rounding to pages, and what the card counts beyond the
// process.
constexpr Bytes kOverheadMargin = 24_MiB;
constexpr Bytes kLeastContextBytes = 32_MiB;

}  // namespace

Overhead judge_overhead(const OverheadReading& reading, const DeviceProfile& expected) {
  constexpr Bytes kGuestSurprise = 200_MiB;
  constexpr Bytes kMostSurprise = 1_GiB;
  // In a container, this process's id may be that of another on the host, whose memory stands still.
  const bool trusted = reading.own && (!reading.exclusive || reading.measured >= kLeastContextBytes);
  Bytes needed = reading.measured + kOverheadMargin;
  // NCCL's part depends on how the ranks are connected, so it is not remembered.
  if (reading.ranks) {
    const bool plausible = trusted || needed > expected.overhead_bytes;
    return {plausible ? needed : expected.overhead_bytes + expected.ranks_overhead_bytes};
  }
  // A guest cannot tell its own memory from what the application's other threads took meanwhile.
  if (!reading.exclusive) needed = std::min(needed, expected.overhead_bytes + kGuestSurprise);
  // A figure for the whole card moves with every neighbour. It may raise the overhead, but never lower it.
  if (!trusted) return {std::clamp(needed, expected.overhead_bytes, expected.overhead_bytes + kMostSurprise)};

  const bool enough = expected.overhead_known && needed <= expected.overhead_bytes;
  // A debugger or a profiler inflates the figure, and must not do so for good.
  const bool inflated = reading.remembered > needed + 2 * kOverheadMargin;
  Overhead overhead{enough ? expected.overhead_bytes : needed};
  // A guest's figure depends on its host.
  if ((!enough || inflated) && reading.exclusive) overhead.to_remember = needed;
  return overhead;
}

Bytes read_remembered_overhead(std::string_view text) {
  Bytes bytes = 0;
  std::from_chars(text.data(), text.data() + text.size(), bytes);
  return bytes >= kLeastContextBytes + kOverheadMargin && bytes <= 4_GiB ? bytes : 0;
}

}  // namespace snug::cuda
