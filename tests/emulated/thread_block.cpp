#undef _FORTIFY_SOURCE  // which takes a jump to another stack for a mistake

#include "tests/emulated/thread_block.h"

#include <ucontext.h>

#include <algorithm>
#include <utility>

#include "snug/runtime/cpu/convert.h"
#include "tests/emulated/machine.h"

namespace snug::mma {

Machine& machine() {
  static Machine only;
  return only;
}

void note_fault(const std::string& fault) {
  if (machine().result.fault.empty()) machine().result.fault = fault;
}

namespace {

// The next warp that may run, or -1 when all have ended.
int next_warp(int warp) {
  Machine& m = machine();
  for (int i = 0; i < m.form.warps; ++i) {
    warp = (warp + m.warp_step + m.form.warps) % m.form.warps;
    if (m.stops[warp] == Meeting::pause) return warp;
  }
  if (std::ranges::count(m.stops, Meeting::end) == m.form.warps) return -1;
  if (std::ranges::count(m.stops, Meeting::block) < m.form.warps) note_fault("a warp missed a barrier");
  std::ranges::fill(m.stops, Meeting::pause);
  return m.first_warp;
}

}  // namespace

// NOLINTBEGIN(*-setjmp-longjmp): nothing is unwound, as each thread goes on where it paused
void meet(Meeting meeting) {
  Machine& m = machine();
  Thread& own = m.own();
  own.meeting = meeting;
  ++own.meetings;
  int warp = m.current / kLanes;
  if (meeting != m.threads[warp * kLanes].meeting) note_fault("a warp's lanes went different ways");
  std::jmp_buf* next = &m.host;
  if (m.current % kLanes < kLanes - 1) {
    next = &m.threads[++m.current].paused;
  } else {
    if (meeting >= Meeting::pause) {
      m.stops[warp] = meeting;
      warp = next_warp(warp);
    }
    if (warp >= 0 && m.result.fault.empty()) next = &m.threads[m.current = warp * kLanes].paused;
  }
  if (_setjmp(own.paused) == 0) _longjmp(*next, 1);
}

namespace {

void run_thread() {
  if (_setjmp(machine().threads[machine().current].paused) == 0) _longjmp(machine().host, 1);
  for (;;) {
    machine().kernel();
    if (!machine().own().copies.empty()) note_fault("a copy was never waited for");
    if (!machine().own().sums.empty()) note_fault("a product was never waited for");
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

void* harmless_place(const std::string& fault) {
  alignas(16) static std::array<std::byte, 16> bytes;
  note_fault(fault);
  return bytes.data();
}

DType half_type() { return in_bf16() ? DType::bf16 : DType::f16; }

// Lane 4g + t has a's rows g and g + 8, and b's column g, at the depths 2t and 2t + 1 of each 8. Its sums are those of
// the same rows in the columns 2t and 2t + 1.
void multiply_offers(float* upper, float* lower, std::span<const uint32_t> a, std::span<const uint32_t> b) {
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

Offer& own_offer() { return machine().offers[machine().own().meetings % 2][machine().current % kLanes]; }

const Offers& all_offers(Meeting meeting) {
  const Offers& offers = machine().offers[machine().own().meetings % 2];
  meet(meeting);
  return offers;
}

PendingCopy pending_copy(int address, const void* source, size_t size) {
  if (on_turing()) note_fault("Turing has no asynchronous copies");
  PendingCopy copy{shared_place(address, size), size, {}};
  if (source) std::memcpy(copy.bytes.data(), global_place(source, size), size);
  std::memset(copy.target, 0xff, size);
  return copy;
}

Emulation emulate_blocks(const BlockForm& form, int64_t blocks, const std::vector<std::span<std::byte>>& memory,
                         bool last_warp_first, const std::function<void()>& kernel) {
  Machine& m = machine();
  m.form = form;
  m.memory = memory;
  m.kernel = kernel;
  m.result = {};
  m.warp_step = last_warp_first ? -1 : 1;
  m.first_warp = last_warp_first ? form.warps - 1 : 0;
  std::vector<float>& values = m.halves[form.bf16 ? 1 : 0];
  for (auto bits = static_cast<uint32_t>(values.size()); bits < 1U << 16; ++bits) {
    const auto half = static_cast<uint16_t>(bits);
    cpu::convert(&half, half_type(), &values.emplace_back(), DType::f32, 1);
  }
  for (int thread = 0; thread < form.warps * kLanes; ++thread) start_thread(thread);
  for (m.block = 0; m.block < blocks && m.result.fault.empty(); ++m.block) {
    m.shared.assign(form.shared_bytes, std::byte{0xff});
    for (Thread& thread : m.threads) thread.meetings = 0;
    m.stops.assign(form.warps, Meeting::pause);
    m.barriers.clear();
    m.current = m.first_warp * kLanes;
    run_threads();
    for (const auto& [address, barrier] : m.barriers) {
      if (!barrier.copies.empty()) note_fault("a tile was never waited for");
    }
  }
  return m.result;
}

bool in_bf16() { return machine().form.bf16; }
bool on_turing() { return machine().form.turing; }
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

float unpack(uint32_t pair, int half) { return machine().halves[in_bf16() ? 1 : 0][pair >> 16 * half & 0xffff]; }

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
  machine().own().copies.push_back(pending_copy(address, real ? source : nullptr, 16));
}

void start_word(int address, const void* source) { machine().own().copies.push_back(pending_copy(address, source, 4)); }

void finish_copies() {
  for (const PendingCopy& copy : std::exchange(machine().own().copies, {})) copy.land();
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
  if (on_turing()) note_fault("Turing has no m16n8k16");
  multiply_offers(upper, lower, a, std::array{b0, b1});
}

void multiply_8(float* upper, float* lower, uint32_t a0, uint32_t a1, uint32_t b) {
  multiply_offers(upper, lower, std::array{a0, a1}, std::array{b});
}

}  // namespace snug::mma
