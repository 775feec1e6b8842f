#include "snug/runtime/ir/loop_fusion.h"

#include <algorithm>
#include <utility>

#include "snug/runtime/arithmetic.h"

namespace snug {
namespace {

using ReadRule = std::function<int(const Read&)>;

// Returns where each instruction went.
std::vector<int> copy_code(LoopBuilder& builder, const Loop& loop, const ReadRule& read) {
  std::vector<int> moved;
  moved.reserve(loop.code.size());
  for (Instruction instruction : loop.code) {
    for (int& argument : instruction.arguments) argument = argument < 0 ? -1 : moved[argument];
    moved.push_back(instruction.read < 0 ? builder.add(instruction) : read(loop.reads[instruction.read]));
  }
  return moved;
}

std::vector<int> copy_loop(LoopBuilder& builder, const Loop& loop, const ReadRule& read) {
  std::vector<int> moved = copy_code(builder, loop, read);
  for (Write write : loop.writes) {
    write.value = moved[write.value];
    builder.write(write);
  }
  return moved;
}

Loop rebuilt(const Loop& loop) {
  LoopBuilder builder(loop.extents);
  copy_loop(builder, loop, [&](const Read& read) { return builder.read(read); });
  return builder.finish();
}

// The point of the maker that wrote each element of an access: along its axis `target[j]` it is `step[j]` further for
// each step along the reader's axis j, from `start` at the box's first corner.
struct Origin {
  Shape start;
  std::vector<int> target;
  Shape step;

  int split = -1;  // or a reader's axis that crosses several of the maker's, and must first be split at `inner`
  int64_t inner = 0;
};

std::optional<Origin> find_origin(const Access& access, const Loop& maker) {
  const Shape& written = maker.writes[0].strides;
  const int rank = static_cast<int>(access.strides.size());
  Origin origin{Shape(maker.rank()), std::vector<int>(rank, -1), Shape(rank)};
  int64_t address = access.offset;
  for (int j = 0; j < rank; ++j) address += access.strides[j] * access.first[j];
  for (int k = 0; k < maker.rank(); ++k) origin.start[k] = address / written[k] % maker.extents[k];

  Shape last = origin.start;
  for (int j = 0; j < rank; ++j) {
    const int64_t steps = access.end[j] - access.first[j] - 1;
    if (access.strides[j] == 0 || steps == 0) continue;
    int k = 0;
    while (written[k] > access.strides[j]) ++k;
    if (access.strides[j] % written[k] != 0) return std::nullopt;
    origin.target[j] = k;
    origin.step[j] = access.strides[j] / written[k];
    last[k] += origin.step[j] * steps;
    if (origin.step[j] * steps < maker.extents[k]) continue;
    if (maker.extents[k] % origin.step[j] != 0) return std::nullopt;
    return Origin{.split = j, .inner = maker.extents[k] / origin.step[j]};
  }
  for (int k = 0; k < maker.rank(); ++k) {
    if (last[k] >= maker.extents[k]) return std::nullopt;
  }
  return origin;
}

// Narrows the box of `result` to the points that fall in `first` up to `end` of the maker's axis `k`. False if those
// are no box.
bool narrow_box(Access& result, const Access& outer, const Origin& origin, int k, int64_t first, int64_t end) {
  int slowest = -1;
  int64_t reach = 0;  // of the faster axes together
  for (int j = 0; j < std::ssize(origin.target); ++j) {
    if (origin.target[j] != k) continue;
    reach += origin.step[j] * (outer.end[j] - outer.first[j] - 1);
    if (slowest < 0 || origin.step[j] > origin.step[slowest]) slowest = j;
  }
  if (slowest < 0) {
    if (origin.start[k] < first || origin.start[k] >= end) result.end[0] = result.first[0];
    return true;
  }
  const int64_t count = outer.end[slowest] - outer.first[slowest];
  const int64_t step = origin.step[slowest];
  reach -= step * (count - 1);
  const auto steps_to = [&](int64_t place) {
    return std::min(count, ceil_div(std::max<int64_t>(0, place - origin.start[k]), step));
  };
  if (steps_to(first) != steps_to(first - reach) || steps_to(end) != steps_to(end - reach)) return false;
  result.first[slowest] = std::max(result.first[slowest], outer.first[slowest] + steps_to(first));
  result.end[slowest] = std::min(result.end[slowest], outer.first[slowest] + steps_to(end));
  return true;
}

// Appends to `parts` those of the maker's `read`, as the reader reaches them through `outer`.
bool compose(const Read& read, const Access& outer, const Origin& origin, std::vector<Access>& parts) {
  for (const Access& inner : read.parts) {
    Access result{inner.input, inner.offset, Shape(outer.strides.size()), outer.first, outer.end};
    for (int k = 0; k < std::ssize(origin.start); ++k) {
      result.offset += inner.strides[k] * origin.start[k];
      if (!narrow_box(result, outer, origin, k, inner.first[k], inner.end[k])) return false;
    }
    bool empty = false;
    for (size_t j = 0; j < outer.strides.size(); ++j) {
      empty = empty || result.first[j] >= result.end[j];
      if (origin.target[j] >= 0) result.strides[j] = inner.strides[origin.target[j]] * origin.step[j];
      result.offset -= result.strides[j] * outer.first[j];
    }
    if (!empty) parts.push_back(std::move(result));
  }
  return true;
}

// Splits the reader's axes until each of its accesses of `input` has an Origin.
bool align(Loop& reader, int input, const Loop& maker) {
  for (size_t r = 0; r < reader.reads.size(); ++r) {
    for (size_t p = 0; p < reader.reads[r].parts.size(); ++p) {
      while (reader.reads[r].parts[p].input == input) {
        const std::optional<Origin> origin = find_origin(reader.reads[r].parts[p], maker);
        if (origin && origin->split < 0) break;
        if (!origin || origin->inner >= reader.extents[origin->split]) return false;
        if (!split_axis(reader, origin->split, origin->inner)) return false;
      }
    }
  }
  return true;
}

class Inliner {
 public:
  Inliner(LoopBuilder& builder, int input, const Loop& maker) : builder_(builder), input_(input), maker_(maker) {}

  int operator()(const Read& read) {
    if (std::ranges::count(read.parts, input_, &Access::input) == 0) return builder_.read(read);
    const Instruction& made = maker_.code[maker_.writes[0].value];
    if (made.kind == Primitive::operand && maker_.reads[made.read].dtype == read.dtype)
      return through_copy(read, maker_.reads[made.read]);
    // Each part's formula is worked out at every point, so there must be few.
    failed |= read.parts.size() > 2;
    std::vector<Access> others = read.parts;
    std::erase_if(others, [&](const Access& part) { return part.input == input_; });
    int value = builder_.load(read.dtype, others);
    for (const Access& part : read.parts)
      value = part.input == input_ && !failed ? through_formula(part, value) : value;
    return value;
  }

  bool failed = false;

 private:
  void append(const Read& inner, const Access& outer, std::vector<Access>& parts) {
    const std::optional<Origin> origin = find_origin(outer, maker_);
    failed |= !origin || origin->split >= 0 || !compose(inner, outer, *origin, parts);
  }

  int through_copy(const Read& read, const Read& copied) {
    std::vector<Access> parts;
    for (const Access& part : read.parts) part.input == input_ ? append(copied, part, parts) : parts.push_back(part);
    return builder_.load(read.dtype, parts);
  }

  int through_formula(const Access& outer, int outside) {
    const std::vector<int> moved = copy_code(builder_, maker_, [&](const Read& inner) {
      Read read = inner;
      read.parts.clear();
      append(inner, outer, read.parts);
      return builder_.read(read);
    });
    const Write& write = maker_.writes[0];
    const Access box{.strides = Shape(outer.strides.size()), .first = outer.first, .end = outer.end};
    return builder_.add({Primitive::where,
                         {builder_.read({.kind = Primitive::inside, .parts = {box}}),
                          builder_.rounded(moved[write.value], write.type.dtype), outside}});
  }

  LoopBuilder& builder_;
  int input_;
  const Loop& maker_;
};

// The strides with which the loop visits each element of a tensor once, or null.
const Shape* visits(const Loop& loop, const std::vector<int>& made, int tensor) {
  for (size_t i = 0; i < made.size(); ++i) {
    if (made[i] == tensor) return loop.sums(loop.writes[i]) ? nullptr : &loop.writes[i].strides;
  }
  for (const Read& read : loop.reads) {
    const Access& part = read.parts[0];
    if (part.input == tensor && read.loads() && loop.covers(part) && part.distinct_elements() == loop.points())
      return &part.strides;
  }
  return nullptr;
}

// Splits axes until the two have the same extents.
bool match_extents(Loop& a, Loop& b) {
  for (int back = 1; back <= std::min(a.rank(), b.rank()); ++back) {
    const int64_t least = std::min(a.extents.end()[-back], b.extents.end()[-back]);
    for (Loop* loop : {&a, &b}) {
      if (loop->extents.end()[-back] > least && !split_axis(*loop, loop->rank() - back, least)) return false;
    }
  }
  return a.extents == b.extents;
}

bool sum_alike(const Loop& a, const Loop& b) {
  return !a.sum() || !b.sum() ||
         std::ranges::equal(a.sum()->strides, b.sum()->strides, [](int64_t x, int64_t y) { return !x == !y; });
}

}  // namespace

std::optional<Loop> inline_input(Loop reader, int input, const Loop& maker) {
  if (!align(reader, input, maker)) return std::nullopt;
  LoopBuilder builder(reader.extents);
  Inliner inliner(builder, input, maker);
  copy_loop(builder, reader, std::ref(inliner));
  return inliner.failed ? std::nullopt : std::optional(builder.finish());
}

std::optional<Loop> side_by_side(Loop first, const std::vector<int>& made, Loop second, int shared) {
  if (first.points() != second.points()) return std::nullopt;
  if (shared >= 0) {
    const Shape* in_first = visits(first, made, shared);
    const Shape* in_second = visits(second, {}, shared);
    if (!in_first || !in_second) return std::nullopt;
    reorder_axes(first, by_falling_stride(*in_first));
    reorder_axes(second, by_falling_stride(*in_second));
  }
  if (!match_extents(first, second) || !sum_alike(first, second)) return std::nullopt;

  LoopBuilder builder(first.extents);
  const std::vector<int> moved = copy_loop(builder, first, [&](const Read& read) { return builder.read(read); });
  bool failed = false;
  copy_loop(builder, second, [&](const Read& read) {
    for (const Access& part : read.parts) {
      const size_t output = std::ranges::find(made, part.input) - made.begin();
      if (output == made.size()) continue;
      const Write& write = first.writes[output];
      failed |= first.sums(write) || part != builder.access(part.input, write.strides);
      return builder.rounded(moved[write.value], write.type.dtype);
    }
    return builder.read(read);
  });
  return failed ? std::nullopt : std::optional(builder.finish());
}

Loop renumbered(Loop loop, const std::function<int(int)>& number) {
  for (Read& read : loop.reads) {
    for (Access& part : read.parts) part.input = part.input < 0 ? -1 : number(part.input);
  }
  return rebuilt(loop);
}

Loop without_write(const Loop& loop, int output) {
  Loop fewer = loop;
  fewer.writes.erase(fewer.writes.begin() + output);
  return rebuilt(fewer);
}

}  // namespace snug
