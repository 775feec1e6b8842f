// Hopper's barriers, tile copies and team products, as the PTX manual describes them.

#include <algorithm>
#include <numeric>
#include <utility>

#include "snug/ops/mma/tiled_tensor.h"
#include "tests/emulated/machine.h"

namespace snug::mma {
namespace {

// The permutation of 128 bytes follows from the address alone.
int permuted(int address) { return address ^ (address >> 7 & 7) << 4; }

Barrier& barrier_at(int address) {
  shared_place(address, 8);
  if (!machine().form.hopper || !machine().barriers.contains(address)) note_fault("there is no such barrier");
  return machine().barriers[address];
}

// Eight numbers of a described matrix, from `place` on along its rows. Those are 64 numbers long, in panels.
std::array<float, 8> described(uint32_t matrix, int row, int place) {
  const auto field = [&](int bit) { return static_cast<int>(matrix >> bit & 0x3fff) * 16; };
  const int address = field(0) + place / 64 * field(16) + row * 128 + place % 64 * 2;
  const auto pairs = load_shared<std::array<uint32_t, 4>>(permuted(address));
  std::array<float, 8> numbers{};
  for (int i = 0; i < 8; ++i) numbers[i] = unpack(pairs[i / 2], i % 2);
  return numbers;
}

using TwoRows = std::array<std::array<float, 16>, 2>;

// Lane 0 reads b for its warp.
void start_sums(std::array<float*, 2> sums, int columns, const TwoRows& a, uint32_t b, bool adds, bool upright) {
  static std::array<std::array<float, 16>, 128> b_columns;
  const int lane = thread_index() % kLanes;
  if (columns != 16 && columns != 32 && columns != 64 && columns != 128) return note_fault("no product is that wide");
  if (lane == 0) machine().result.products += columns / 4;
  for (int i = 0; lane == 0 && i < 2 * columns; ++i) {
    const auto numbers = upright ? described(b, i % 16, i / 16 * 8) : described(b, i / 2, i % 2 * 8);
    for (int j = 0; j < 8; ++j)
      (upright ? b_columns[i / 16 * 8 + j][i % 16] : b_columns[i / 2][i % 2 * 8 + j]) = numbers[j];
  }
  for (int c = 0; c < columns / 4; ++c) {
    const std::array<float, 16>& column = b_columns[c / 2 * 8 + lane % 4 * 2 + c % 2];
    for (int r = 0; r < 2; ++r)
      machine().own().sums.push_back(
          {sums[r] + c, std::inner_product(column.begin(), column.end(), a[r].begin(), 0.0F), adds});
  }
  meet(Meeting::product);
}

}  // namespace

void make_barrier(int barrier, int arrivals) { machine().barriers[barrier] = {arrivals, arrivals}; }

void arrive(int barrier) {
  Barrier& own = barrier_at(barrier);
  machine().idle_pauses = 0;
  if (--own.missing < 0) note_fault("a barrier had too many arrivals");
  if (own.missing > 0 || !own.copies.empty()) return;
  own.missing = own.arrivals;
  ++own.phase;
}

void expect_bytes(int barrier, int bytes) { barrier_at(barrier).bytes += bytes; }

void await_phase(int barrier, int parity) {
  for (Barrier& own = barrier_at(barrier);; meet(Meeting::pause)) {
    if (own.phase % 2 == parity && own.missing == 0 && own.bytes == 0) {
      for (const PendingCopy& copy : std::exchange(own.copies, {})) copy.land();
      own.missing = own.arrivals;
      ++own.phase;
    }
    if (!any_lane(own.phase % 2 == parity)) return;
    if (++machine().idle_pauses > 4 * kLanes * machine().form.warps) note_fault("the warps wait for each other");
  }
}

void start_tile(int address, const TensorMap& map, int feature, int head, int token, int sample, int barrier) {
  TiledTensor tensor;
  std::memcpy(static_cast<void*>(&tensor), &map, sizeof(tensor));
  if (address % 1024 != 0) note_fault("a tile is not aligned");
  for (int i = 0; i < 8 * tensor.tile_tokens; ++i) {
    const int row = token + i / 8;
    const int column = feature + i % 8 * 8;
    const bool real =
        row < tensor.tokens && column < tensor.head_size && head < tensor.heads && sample < tensor.samples;
    const int64_t element = (sample * tensor.tokens + row) * tensor.stride + head * tensor.head_size + column;
    barrier_at(barrier).copies.push_back(
        pending_copy(permuted(address + 16 * i), real ? tensor.data + 2 * element : nullptr, 16));
  }
  barrier_at(barrier).bytes -= 128 * tensor.tile_tokens;
}

void close_products() { machine().own().closed_sums.push_back(machine().own().sums.size()); }

void await_products(bool but_last) {
  Thread& own = machine().own();
  const size_t groups = own.closed_sums.size();
  if (groups <= (but_last ? 1 : 0)) return;
  const size_t count = own.closed_sums[groups - (but_last ? 2 : 1)];
  for (const PendingSum& sum : std::span(own.sums).first(count)) *sum.target = (sum.adds ? *sum.target : 0) + sum.value;
  own.sums.erase(own.sums.begin(), own.sums.begin() + count);
  own.closed_sums.assign(but_last ? 1 : 0, own.closed_sums.back() - count);
}

void start_product(float* upper, float* lower, int columns, uint32_t a, uint32_t b, bool adds, bool upright) {
  TwoRows rows;
  for (int i = 0; i < 4; ++i) {
    const int row = thread_index() / kLanes % 4 * 16 + i / 2 * 8 + thread_index() % kLanes / 4;
    std::ranges::copy(described(a, row, i % 2 * 8), &rows[i / 2][i % 2 * 8]);
  }
  start_sums({upper, lower}, columns, rows, b, adds, upright);
}

void start_product(float* upper, float* lower, int columns, const uint32_t (&a)[4], uint32_t b) {
  for (int i = 0; i < 8; ++i) own_offer().a[i] = unpack(a[i / 2], i % 2);
  const Offers& offers = all_offers(Meeting::product);
  TwoRows rows;
  for (int i = 0; i < 32; ++i) {
    const int depth = i % 16;
    rows[i / 16][depth] =
        offers[thread_index() % kLanes / 4 * 4 + depth % 8 / 2].a[depth / 8 * 4 + i / 16 * 2 + depth % 2];
  }
  start_sums({upper, lower}, columns, rows, b, true, true);
}

}  // namespace snug::mma
