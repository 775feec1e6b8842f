#include "snug/runtime/exec/loop_schedule.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "snug/runtime/arithmetic.h"

namespace snug {
namespace {

using Lanes = LoopSchedule::Lanes;
constexpr int kThreads = LoopSchedule::kThreads;

// The tensors whose traffic sets the time.
std::vector<Read> large_operands(const Loop& loop) {
  std::vector<Read> large;
  std::ranges::copy_if(loop.reads, std::back_inserter(large), [&](const Read& read) { return loop.is_large(read); });
  for (const Write& write : loop.writes) {
    if (!loop.sums(write)) large.push_back({.dtype = write.type.dtype, .parts = {access_of(loop, write)}});
  }
  return large;
}

bool is_in_loop_order(const Loop& loop, const Shape& strides) {
  return strides == TensorType{loop.extents, DType::f32, row_major_order(loop.rank())}.strides();
}

void find_turned_loads(const Loop& loop, LoopSchedule& s) {
  constexpr size_t kMostTiles = 2;
  constexpr int64_t kShortest = 16;
  if (loop.sum() || loop.extents.back() < kShortest) return;
  for (int i = 0; i < std::ssize(loop.reads) && s.turned.size() < kMostTiles; ++i) {
    const Shape& strides = loop.reads[i].parts[0].strides;
    const auto axis = static_cast<int>(std::ranges::find(strides, 1) - strides.begin());
    if (!loop.is_large(loop.reads[i]) || strides.back() <= 1 || axis == loop.rank()) continue;
    if (loop.extents[axis] < kShortest || (s.across >= 0 && s.across != axis)) continue;
    s.across = axis;
    s.turned.push_back(i);
  }
}

void choose_lanes(const Loop& loop, const std::vector<Read>& large, LoopSchedule& s) {
  const bool narrow = std::ranges::any_of(large, [](const Read& read) { return size_of(read.dtype) < 4; });
  const int64_t most = narrow ? 8 : 4;
  const auto widest = static_cast<int>(std::gcd(loop.extents.back(), most));
  s.flat = widest < 4 && std::gcd(loop.points(), most) > widest && s.across < 0 &&
           std::ranges::all_of(loop.writes, [&](const Write& w) { return is_in_loop_order(loop, w.strides); });
  s.lanes = s.flat ? static_cast<int>(std::gcd(loop.points(), most)) : widest;
  const auto misaligned = [&](const Read& read) {
    return read.parts[0].strides.back() == 1 && s.lanes_of(loop, read.parts) == Lanes::apart;
  };
  if (s.flat || s.lanes < 8 || std::ranges::none_of(large, misaligned)) return;
  s.lanes = 4;
  if (std::ranges::any_of(large, misaligned)) s.lanes = widest;
}

bool is_steady(const Loop& loop, const Read& read, const AxisOrder& swept) {
  return std::ranges::all_of(read.parts, [&](const Access& part) {
    return std::ranges::all_of(swept, [&](int axis) {
      return part.strides[axis] == 0 && part.first[axis] == 0 && part.end[axis] == loop.extents[axis];
    });
  });
}

AxisOrder choose_swept(const Loop& loop, const LoopSchedule& s) {
  AxisOrder all = row_major_order(loop.rank());
  if (const Write* sum = loop.sum()) {
    std::erase_if(all, [&](int axis) { return sum->strides[axis] != 0; });
    return all;
  }
  if (s.flat || loop.rank() == 1) return all;
  const auto steady_reads = [&](const AxisOrder& swept) {
    return std::ranges::count_if(loop.reads, [&](const Read& read) { return is_steady(loop, read, swept); });
  };
  AxisOrder rows(all.begin(), all.end() - 1);
  AxisOrder last_rows{rows.back()};
  if (loop.extents[rows.back()] >= 32 && steady_reads(last_rows) > steady_reads(rows)) return last_rows;
  // A thread that keeps its column also picks its part of a concatenation once.
  AxisOrder uncut = all;
  for (const Read& read : loop.reads) {
    const Access& part = read.parts[0];
    if (read.parts.size() > 1)
      std::erase_if(uncut, [&](int a) { return a == all.back() || part.end[a] - part.first[a] < loop.extents[a]; });
  }
  if (uncut != all && !uncut.empty()) return uncut;
  return steady_reads(rows) > steady_reads(all) ? rows : all;
}

// Up to a warp's worth, in equal bands that leave few threads idle.
int column_threads(int64_t columns) {
  for (int threads = 32; threads >= 8; threads -= 2) {
    if (columns % threads == 0) return threads;
  }
  return static_cast<int>(std::min<int64_t>(columns, 32));
}

void share_out(const Loop& loop, const std::vector<Read>& large, LoopSchedule& s) {
  // Enough bytes in flight, in no more than 48 registers.
  Bytes held = 1;
  Bytes with_small = 1;  // and those that are loaded with them, in no more than 128
  for (const Read& read : loop.reads) {
    const Bytes bytes = s.lanes * size_of(read.dtype);
    held += loop.is_large(read) ? bytes : 0;
    with_small += read.loads() && !is_steady(loop, read, s.swept) ? bytes : 0;
  }
  const Bytes loaded = std::max<Bytes>(1, loop.bytes_read() * s.lanes / loop.points());
  const bool apart =
      std::ranges::any_of(large, [&](const Read& r) { return s.lanes_of(loop, r.parts) == Lanes::apart; });
  s.depth =
      static_cast<int>(std::clamp<int64_t>(std::min({96 / loaded, 193 / held, 513 / with_small}), 1, apart ? 2 : 4));
  // A small loop is better off with more blocks.
  if (loop.points() / s.lanes < 256 * kThreads && !loop.sum()) s.depth = 1;

  if (s.keeps_last) {
    s.kept_threads = column_threads(loop.extents.back() / s.lanes);
    s.swept_threads = static_cast<int>(std::min<int64_t>(kThreads / s.kept_threads, ceil_div(s.swept_items, s.depth)));
    s.kept_threads *= kThreads / s.swept_threads / s.kept_threads;
  } else {
    // A warp for each row is best, if the rows then fill a card twice over.
    const uint64_t most = std::clamp<uint64_t>(std::bit_floor<uint64_t>((1 << 19) / s.kept_items), 32, kThreads);
    s.swept_threads = static_cast<int>(std::min(most, std::bit_ceil<uint64_t>(ceil_div(s.swept_items, s.depth))));
    s.kept_threads = kThreads / s.swept_threads;
  }
  s.depth = static_cast<int>(std::min<int64_t>(s.depth, ceil_div(s.swept_items, s.swept_threads)));

  const int64_t turns = ceil_div(s.swept_items, s.swept_threads * s.depth);
  s.fills_once = loop.sum() || s.keeps_last;
  s.slices = std::min(turns, s.fills_once ? ceil_div(loop.sum() ? 1024 : 4096, s.kept_blocks()) : 1 << 30);
  if (loop.sum() && turns <= 4) s.slices = 1;  // quicker than a second launch
}

// Roughly, in issue slots.
int cost_of(Primitive kind) {
  switch (kind) {
    case Primitive::number: return 0;
    case Primitive::round_f16:
    case Primitive::round_bf16:
    case Primitive::fast_reciprocal:
    case Primitive::fast_exp2: return 2;
    case Primitive::sigmoid: return 6;
    case Primitive::draw:
    case Primitive::divide:
    case Primitive::sqrt:
    case Primitive::exp: return 9;
    case Primitive::tanh:
    case Primitive::erf:
    case Primitive::log:
    case Primitive::log1p:
    case Primitive::sin:
    case Primitive::cos: return 20;
    case Primitive::pow: return 60;
    default: return 1;
  }
}

}  // namespace

Access access_of(const Loop& loop, const Write& write) {
  return {.strides = write.strides, .first = Shape(loop.rank()), .end = loop.extents};
}

Lanes LoopSchedule::lanes_of(const Loop& loop, const std::vector<Access>& parts) const {
  const auto aligned = [&](int64_t place) { return place % lanes == 0; };
  const auto unbroken = [&](const Access& a) {
    return flat ? loop.covers(a) : aligned(a.first.back()) && aligned(a.end.back());
  };
  const auto same = [&](const Access& a) { return flat ? a.distinct_elements() == 1 : a.strides.back() == 0; };
  const auto vector = [&](const Access& a) {
    return aligned(a.offset) &&
           (flat ? is_in_loop_order(loop, a.strides)
                 : a.strides.back() == 1 && std::all_of(a.strides.begin(), a.strides.end() - 1, aligned));
  };
  if (lanes == 1) return Lanes::vector;
  if (!std::ranges::all_of(parts, unbroken)) return Lanes::apart;
  return std::ranges::all_of(parts, vector) ? Lanes::vector
         : std::ranges::all_of(parts, same) ? Lanes::same
                                            : Lanes::apart;
}

int64_t LoopSchedule::slices_for(int64_t resident) const {
  if (!fills_once) return slices;
  constexpr int64_t kTurnsToStart = 2;
  const int64_t turns = ceil_div(swept_items, swept_threads * depth);
  const auto time = [&](int64_t count) {
    return ceil_div(count * kept_blocks(), resident) * (ceil_div(turns, count) + kTurnsToStart);
  };
  int64_t best = 1;
  for (int64_t waves = 1; waves <= 8; ++waves) {
    const int64_t count = std::clamp<int64_t>(waves * resident / kept_blocks(), 1, slices);
    if (time(count) < time(best)) best = count;
  }
  return best;
}

LoopSchedule schedule_of(const Loop& loop) {
  LoopSchedule s;
  const std::vector<Read> large = large_operands(loop);
  find_turned_loads(loop, s);
  choose_lanes(loop, large, s);
  s.steady.resize(loop.code.size());
  if (s.across >= 0) return s;

  s.swept = choose_swept(loop, s);
  for (int axis = 0; axis < loop.rank(); ++axis) {
    const bool swept = std::ranges::count(s.swept, axis) > 0;
    if (!swept) s.kept.push_back(axis);
    (swept ? s.swept_items : s.kept_items) *= loop.extents[axis];
    s.keeps_last = !swept;
  }
  (s.keeps_last ? s.kept_items : s.swept_items) /= s.lanes;
  share_out(loop, large, s);

  for (size_t i = 0; i < loop.code.size(); ++i) {
    const Instruction& instruction = loop.code[i];
    s.steady[i] = instruction.read >= 0
                      ? is_steady(loop, loop.reads[instruction.read], s.swept)
                      : std::ranges::all_of(instruction.arguments, [&](int a) { return a < 0 || s.steady[a]; });
  }
  for (const Write& write : loop.writes) {
    if (loop.sums(write) && s.slices > 1) s.workspace += s.slices * write.type.elements() * size_of(DType::f32);
  }
  return s;
}

Efficiency loop_efficiency(const Loop& loop, const DeviceProfile& device) {
  const LoopSchedule s = schedule_of(loop);
  const bool scattered = std::ranges::any_of(
      large_operands(loop), [&](const Read& read) { return s.lanes_of(loop, read.parts) == Lanes::apart; });
  const double share = s.across >= 0 ? 0.7 : scattered || s.lanes < 4 ? 0.5 : Efficiency().of_bandwidth;

  double slots = 2;
  for (size_t i = 0; i < loop.code.size(); ++i) slots += s.steady[i] ? 0 : cost_of(loop.code[i].kind);
  const double arithmetic = slots * static_cast<double>(loop.points()) / (device.fp32_flops_per_second / 2);
  const double traffic = static_cast<double>(loop.bytes_read() + loop.bytes_written()) / device.bytes_per_second;
  return {.of_bandwidth = std::min(share, traffic / arithmetic)};
}

}  // namespace snug
