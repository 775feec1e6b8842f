#pragma once

#include <array>
#include <csetjmp>
#include <map>

#include "tests/emulated/thread_block.h"

// The emulated block's state, which its instructions share.
namespace snug::mma {

constexpr int kLanes = 32;
constexpr int kMostWarps = 16;

/// Lanes meet their warp at all of these. From `pause` on, another warp runs next.
enum class Meeting : uint8_t { warp, vote, shuffle, matrices, product, pause, block, end };

struct PendingCopy {
  void* target;
  size_t size;
  std::array<std::byte, 16> bytes;

  void land() const { std::memcpy(target, bytes.data(), size); }
};

/// What a lane hands to an instruction of its whole warp.
struct Offer {
  uint32_t word;
  std::array<float, 8> a;
  std::array<float, 4> b;
};
using Offers = std::array<Offer, kLanes>;

struct PendingSum {
  float* target;
  float value;
  bool adds;
};

/// `swapcontext` makes a system call, so it only starts a thread. Later switches are jumps.
struct Thread {
  std::vector<std::byte> stack = std::vector<std::byte>(size_t{128} << 10);
  std::jmp_buf paused{};
  Meeting meeting = Meeting::end;
  int meetings = 0;
  std::vector<PendingCopy> copies;
  std::vector<PendingSum> sums;
  std::vector<size_t> closed_sums;  // where each group of them ends
};

struct Barrier {
  int arrivals = 0;
  int missing = 0;
  int bytes = 0;
  int phase = 0;
  std::vector<PendingCopy> copies;
};

struct Machine {
  BlockForm form;
  std::vector<Thread> threads = std::vector<Thread>(size_t{kMostWarps} * kLanes);
  std::jmp_buf host{};
  int current = 0;
  unsigned block = 0;
  int warp_step = 1;
  int first_warp = 0;
  /// Where each warp last stopped, or `pause` if it may go on.
  std::vector<Meeting> stops;
  int idle_pauses = 0;
  std::vector<std::byte> shared;
  std::map<int, Barrier> barriers;
  std::vector<std::span<std::byte>> memory;
  std::function<void()> kernel;
  // Two sets, as lane 0 offers to the next instruction before lane 31 has read this one's.
  std::array<Offers, 2> offers{};
  std::array<std::vector<float>, 2> halves;  // the value of each FP16 and BF16
  Emulation result;

  Thread& own() { return threads[current]; }
};

Machine& machine();
void note_fault(const std::string& fault);
/// Pauses this thread until the others have come here too.
void meet(Meeting meeting);
Offer& own_offer();
const Offers& all_offers(Meeting meeting);
/// Spoils the target. Without a source it will write zeros.
PendingCopy pending_copy(int address, const void* source, size_t size);

}  // namespace snug::mma
