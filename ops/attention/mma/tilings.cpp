#include "snug/ops/attention/mma/tilings.h"

#include <algorithm>
#include <array>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/bytes.h"
#include "snug/runtime/fail.h"

namespace snug::mma {
namespace {

constexpr int kMostRegisters = 255;
constexpr int kRegisterFile = 65536;

// The most that a block may take on every card of this kind.
constexpr Bytes shared_limit(const Spec& s) { return s.turing ? 64_KiB : s.hopper ? 227_KiB : 99_KiB; }

// An estimate of what a thread needs. At the limit, the compiler may still keep a few words in memory.
int registers_for(const Spec& s) {
  const int sums =
      s.job == Job::bias_gradient ? s.step / 2 : (s.job == Job::key_and_value_gradient ? 16 : 8) * s.slabs();
  const int scores = s.own_matrices() * s.step / 2;
  const int held = s.holds ? s.own_matrices() * 4 * s.slabs() : 4;
  const int by_row = (s.owns_keys() ? 0 : 4) + (s.tagged() ? 2 : 0) + (s.drops ? 2 : 0) + (s.biased ? 6 : 0);
  const int options = (s.masked ? 6 : 0) + (s.segmented ? 8 : 0) + (s.drops ? 8 : 0) + (s.written_dropout ? 16 : 0) +
                      (s.biased ? 12 + s.step / 4 : 0);
  const int others = 48 + (s.row_bytes() > 128 ? 4 : 0) + (s.turing ? 12 : 0) + (s.job == Job::bias_gradient ? 24 : 0);
  return s.tiles * (sums + scores + held + by_row) + 8 * s.chunks_ahead() + options + others;
}

// Whether tiles of `size` pad these tokens little more than tiles of half that size do.
bool fills(int64_t tokens, int size) { return 10 * round_up(tokens, size) <= 11 * round_up(tokens, size / 2); }

// The first tiling that fits. Each operand that a warp reads from shared memory should serve as many products as it
// can, so two tiles come before one. Four warps leave room for a second block, which multiplies while the first is at
// its softmax.
Spec tiled_for_warps(Spec spec) {
  struct Tiling {
    int warps, tiles, step;
    bool holds;
  };
  constexpr std::array<Tiling, 10> kTilings{{{4, 2, 64, true},
                                             {4, 2, 64, false},
                                             {4, 2, 32, true},
                                             {4, 2, 32, false},
                                             {4, 1, 64, true},
                                             {4, 1, 32, true},
                                             {4, 1, 64, false},
                                             {4, 1, 32, false},
                                             {4, 1, 16, false},
                                             {2, 1, 16, false}}};
  const bool one_step = spec.job == Job::bias_gradient;
  spec.stages = spec.turing || one_step ? 1 : 2;
  for (const bool prefetches : {spec.turing, false}) {
    for (const Tiling& tiling : kTilings) {
      if (tiling.tiles > 1 && (one_step || !fills(spec.own_count(), 128))) continue;
      if ((tiling.step > 32 && !fills(spec.other_count(), 64)) || (tiling.holds && one_step)) continue;
      spec.warps = tiling.warps;
      spec.tiles = tiling.tiles;
      spec.step = tiling.step;
      spec.holds = tiling.holds;
      spec.prefetches = prefetches;
      const int registers = registers_for(spec);
      const bool leanest = spec.step == 16 && !prefetches;
      if ((registers > kMostRegisters && !leanest) || spec.shared_bytes() > shared_limit(spec)) continue;
      if (spec.chunks_ahead() > kMostChunksAhead) continue;
      // On Turing a second block must fit within the same limit, which narrow heads allow.
      if (spec.turing && spec.step > 16 && spec.row_bytes() <= 128 && spec.shared_bytes() > shared_limit(spec) / 2)
        continue;
      spec.resident_blocks =
          std::clamp(kRegisterFile / (spec.threads() * static_cast<int>(round_up(registers, 8))), 1, 4);
      return spec;
    }
  }
  fail("attention has no tiling for heads of {}", spec.head_size);
}

// The same for Hopper, whose products leave addresses and operands out of the registers.
int team_registers_for(const Spec& s) {
  const int sums = (s.job == Job::key_and_value_gradient ? 16 : 8) * s.slabs();
  const int options = (s.tagged() ? 4 : 0) + (s.draws() ? 4 : 0) + (s.written_dropout ? 24 : 0) + (s.biased ? 24 : 0);
  return sums + s.own_matrices() * s.step / 2 + options + (s.owns_keys() ? 32 : 24);
}

// The first that fits, in the order of their speed on an H100. While one team is at its softmax, others must keep the
// tensor cores busy, so a multiprocessor gets as many as its registers allow. Two teams in a block share what they
// load.
Spec tiled_for_teams(Spec spec) {
  struct Tiling {
    int warps, step, stages, blocks;
  };
  constexpr std::array<Tiling, 10> kTilings{{{8, 128, 2, 2},
                                             {8, 64, 3, 2},
                                             {8, 64, 2, 2},
                                             {4, 64, 2, 4},
                                             {4, 64, 3, 3},
                                             {8, 128, 2, 1},
                                             {8, 64, 4, 1},
                                             {8, 64, 2, 1},
                                             {4, 64, 2, 2},
                                             {4, 64, 2, 1}}};
  constexpr Bytes kTakenByEachBlock = 1_KiB;
  for (const Tiling& tiling : kTilings) {
    // A last step with few tokens is narrow, and so is the one in which a causal mask ends.
    const int rest = spec.other_count() % tiling.step;
    spec.narrow_step = rest > 0 && rest <= 16 ? 16 : tiling.step / 2;
    if ((rest == 0 || rest > spec.narrow_step) && (tiling.step == 64 || spec.ahead > 0 || spec.owns_keys()))
      spec.narrow_step = 0;
    const int padded = spec.other_count() - rest +
                       (rest == 0                  ? 0
                        : rest <= spec.narrow_step ? spec.narrow_step
                                                   : tiling.step);
    if (tiling.step > 64 && padded > spec.other_count() * 1.1) continue;
    if (tiling.warps > 4 && !fills(spec.own_count(), 128)) continue;
    spec.warps = tiling.warps;
    spec.step = tiling.step;
    spec.stages = tiling.stages;
    spec.ahead_steps = tiling.stages - 1;
    spec.resident_blocks = tiling.blocks;
    const int registers = std::min(kMostRegisters, kRegisterFile / (tiling.blocks * spec.threads()) / 8 * 8);
    if (tiling.blocks * (spec.shared_bytes() + kTakenByEachBlock) <= shared_limit(spec) + kTakenByEachBlock &&
        team_registers_for(spec) <= registers)
      break;
  }
  return spec;
}

}  // namespace

Spec tiled(Spec spec) { return spec.hopper ? tiled_for_teams(spec) : tiled_for_warps(spec); }

}  // namespace snug::mma
