#undef _FORTIFY_SOURCE  // which takes a jump to another stack for a mistake

#include "tests/emulated/thread_block.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csetjmp>

#include "snug/runtime/cpu/convert.h"

namespace snug::mma {

Spec emulated_spec;

namespace {

constexpr int kLanes = 32;

enum class Meeting : uint8_t { warp, vote, shuffle, matrices, product, block, end };

struct PendingCopy {
  void* target;
  std::array<std::byte, 16> bytes;
};

// What a lane hands to an instruction of its whole warp.
struct Offer {
  uint32_t word;
  std::array<float, 8> a;
  std::array<float, 4> b;
};
using Offers = std::array<Offer, kLanes>;

// `swapcontext` makes a system call, so it only starts a thread. Later switches are jumps.
struct Thread {
  std::vector<std::byte> stack = std::vector<std::byte>(size_t{128} << 10);
  std::jmp_buf paused{};
  Meeting meeting = Meeting::end;
  int meetings = 0;
  std::vector<PendingCopy> copies;
};

struct Machine {
  std::vector<Thread> threads = std::vector<Thread>(4 * kLanes);
  std::jmp_buf host{};
  int current = 0;
  unsigned block = 0;
  int warp_step = 1;
  int first_warp = 0;
  std::vector<std::byte> shared;
  std::vector<std::span<std::byte>> memory;
  std::function<void()> kernel;
  // Two sets, as lane 0 offers to the next instruction before lane 31 has read this one's.
  std::array<Offers, 2> offers{};
  std::array<std::vector<float>, 2> halves;  // the value of each FP16 and BF16
  Emulation result;
};

Machine& machine() {
  static Machine only;
  return only;
}

void note_fault(const std::string& fault) {
  if (machine().result.fault.empty()) machine().result.fault = fault;
}

// NOLINTBEGIN(*-setjmp-longjmp): nothing is unwound, as each thread goes on where it paused
// Pauses this thread until the others have come here too.
void meet(Meeting meeting) {
  Machine& m = machine();
  Thread& own = m.threads[m.current];
  own.meeting = meeting;
  ++own.meetings;
  const int warp = m.current / kLanes;
  if (meeting != m.threads[warp * kLanes].meeting) note_fault("a warp's lanes went different ways");
  std::jmp_buf* next = &m.host;
  if (m.current % kLanes < kLanes - 1) {
    next = &m.threads[++m.current].paused;
  } else if (meeting < Meeting::block) {
    next = &m.threads[m.current = warp * kLanes].paused;
  } else {
    if (meeting != m.threads[m.first_warp * kLanes].meeting) note_fault("a warp missed a barrier");
    const int next_warp = (warp + m.warp_step + spec().warps) % spec().warps;
    m.current = next_warp * kLanes;
    if (meeting == Meeting::block || next_warp != m.first_warp) next = &m.threads[m.current].paused;
  }
  if (_setjmp(own.paused) == 0) _longjmp(*next, 1);
}

void run_thread() {
  if (_setjmp(machine().threads[machine().current].paused) == 0) _longjmp(machine().host, 1);
  for (;;) {
    machine().kernel();
    if (!machine().threads[machine().current].copies.empty()) note_fault("a copy was never waited for");
    meet(Meeting::end);
  }
}

void start_thread(int index) {
  Machine& m = machine();
  m.current = index;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = m.threads[index].stack.data(), .ss_flags = 0, .ss_size = m.threads[index].stack.size()};
  makecontext(&context, run_thread, 0);
  if (_setjmp(m.host) == 0) setcontext(&context);
}

void run_threads() {
  if (_setjmp(machine().host) == 0) _longjmp(machine().threads[machine().current].paused, 1);
}
// NOLINTEND(*-setjmp-longjmp)

Offer& own_offer() {
  Machine& m = machine();
  return m.offers[m.threads[m.current].meetings % 2][m.current % kLanes];
}

const Offers& all_offers(Meeting meeting) {
  Machine& m = machine();
  const Offers& offers = m.offers[m.threads[m.current].meetings % 2];
  meet(meeting);
  return offers;
}

void* harmless_place(const std::string& fault) {
  alignas(16) static std::array<std::byte, 16> bytes;
  note_fault(fault);
  return bytes.data();
}

DType half_type() { return spec().bf16 ? DType::bf16 : DType::f16; }

// Lane 4g + t has a's rows g and g + 8, and b's column g, at the depths 2t and 2t + 1 of each 8. Its sums are those of
// the same rows in the columns 2t and 2t + 1.
void multiply(float* upper, float* lower, std::span<const uint32_t> a, std::span<const uint32_t> b) {
  Offer& own = own_offer();
  for (size_t i = 0; i < 2 * a.size(); ++i) own.a[i] = unpack(a[i / 2], i % 2);
  for (size_t i = 0; i < 2 * b.size(); ++i) own.b[i] = unpack(b[i / 2], i % 2);
  const Offers& offers = all_offers(Meeting::product);
  const int lane = thread_index() % kLanes;
  if (lane == 0) machine().result.products += std::ssize(b);
  for (size_t part = 0; part < b.size(); ++part) {
    for (int t = 0; t < 4; ++t) {
      const float* row = &offers[lane / 4 * 4 + t].a[4 * part];
      for (int i = 0; i < 2; ++i) {
        const float* column = &offers[(lane % 4 * 2 + i) * 4 + t].b[2 * part];
        upper[i] += row[0] * column[0] + row[1] * column[1];
        lower[i] += row[2] * column[0] + row[3] * column[1];
      }
    }
  }
}

}  // namespace

Emulation emulate(const Spec& spec, int64_t blocks, const std::vector<std::span<std::byte>>& memory,
                  bool last_warp_first, const std::function<void()>& kernel) {
  Machine& m = machine();
  emulated_spec = spec;
  m.memory = memory;
  m.kernel = kernel;
  m.result = {};
  m.warp_step = last_warp_first ? -1 : 1;
  m.first_warp = last_warp_first ? spec.warps - 1 : 0;
  std::vector<float>& values = m.halves[spec.bf16 ? 1 : 0];
  for (auto bits = static_cast<uint32_t>(values.size()); bits < 1U << 16; ++bits) {
    const auto half = static_cast<uint16_t>(bits);
    cpu::convert(&half, half_type(), &values.emplace_back(), DType::f32, 1);
  }
  for (int thread = 0; thread < spec.threads(); ++thread) start_thread(thread);
  for (m.block = 0; m.block < blocks && m.result.fault.empty(); ++m.block) {
    m.shared.assign(spec.shared_bytes(), std::byte{0xff});
    for (Thread& thread : m.threads) thread.meetings = 0;
    m.current = m.first_warp * kLanes;
    run_threads();
  }
  return m.result;
}

int thread_index() { return machine().current; }
unsigned block_index() { return machine().block; }
void sync_block() { meet(Meeting::block); }
void sync_warp() { meet(Meeting::warp); }

bool any_lane(bool vote) {
  own_offer().word = vote ? 1 : 0;
  return std::ranges::count(all_offers(Meeting::vote), 1U, &Offer::word) > 0;
}

uint32_t exchange_word(uint32_t word, int mask) {
  own_offer().word = word;
  const Offers& offers = all_offers(Meeting::shuffle);
  return offers[(thread_index() % kLanes) ^ mask].word;
}

uint32_t pack(float low, float high) {
  const std::array both{low, high};
  std::array<uint16_t, 2> pair{};
  cpu::convert(both.data(), DType::f32, pair.data(), half_type(), 2);
  return pair[0] | uint32_t{pair[1]} << 16;
}

float unpack(uint32_t pair, int half) { return machine().halves[spec().bf16 ? 1 : 0][pair >> 16 * half & 0xffff]; }

void* global_place(const void* pointer, size_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  for (const std::span<std::byte> part : machine().memory) {
    const uintptr_t offset = address - reinterpret_cast<uintptr_t>(part.data());
    if (offset < part.size() && offset + bytes <= part.size() && address % bytes == 0) return &part[offset];
  }
  return harmless_place("global memory was touched out of bounds or alignment");
}

void* shared_place(int address, size_t bytes) {
  if (address >= 0 && address + bytes <= machine().shared.size() && address % bytes == 0)
    return &machine().shared[address];
  return harmless_place("shared memory was touched out of bounds or alignment");
}

void start_copy(int address, const void* source, bool real) {
  if (spec().turing) note_fault("Turing has no asynchronous copies");
  PendingCopy copy{shared_place(address, 16), {}};
  if (real) std::memcpy(copy.bytes.data(), global_place(source, 16), 16);
  std::memset(copy.target, 0xff, 16);
  machine().threads[thread_index()].copies.push_back(copy);
}

void finish_copies() {
  std::vector<PendingCopy>& copies = machine().threads[thread_index()].copies;
  for (const PendingCopy& copy : copies) std::memcpy(copy.target, copy.bytes.data(), 16);
  copies.clear();
}

// Lanes 8i to 8i + 7 name the rows of matrix i. Lane 4g + t gets row g's elements 2t and 2t + 1, or column g's.
void load_matrices(uint32_t (&to)[4], int address, bool transposed) {
  Offer& own = own_offer();
  own.word = address;
  std::memcpy(own.b.data(), shared_place(address, 16), 16);
  const Offers& offers = all_offers(Meeting::matrices);
  const int lane = thread_index() % kLanes;
  for (int matrix = 0; matrix < 4; ++matrix) {
    const auto element = [&](int row, int column) {
      uint16_t bits = 0;
      std::memcpy(&bits, reinterpret_cast<const std::byte*>(offers[8 * matrix + row].b.data()) + 2 * column, 2);
      return uint32_t{bits};
    };
    const int g = lane / 4;
    const int t = lane % 4;
    to[matrix] =
        transposed ? element(2 * t, g) | element(2 * t + 1, g) << 16 : element(g, 2 * t) | element(g, 2 * t + 1) << 16;
  }
  for (int other = lane / 8 * 8; other < lane; ++other)
    machine().result.bank_conflicts += offers[other].word % 128 == offers[lane].word % 128 ? 1 : 0;
}

void multiply_16(float* upper, float* lower, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if (spec().turing) note_fault("Turing has no m16n8k16");
  multiply(upper, lower, a, std::array{b0, b1});
}

void multiply_8(float* upper, float* lower, uint32_t a0, uint32_t a1, uint32_t b) {
  multiply(upper, lower, std::array{a0, a1}, std::array{b});
}

}  // namespace snug::mma
