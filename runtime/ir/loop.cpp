#include "snug/runtime/ir/loop.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace snug {
namespace {

template <typename Use>
void for_each_access(Loop& loop, const Use& use) {
  for (Read& read : loop.reads) std::ranges::for_each(read.parts, use);
}

bool spans(const Loop& loop, const Access& access, int axis) {
  return access.first[axis] == 0 && access.end[axis] == loop.extents[axis];
}

bool can_join(Loop& loop, int slow) {
  const int64_t inner = loop.extents[slow + 1];
  const auto even = [&](const Shape& strides) { return strides[slow] == strides[slow + 1] * inner; };
  bool can = std::ranges::all_of(loop.writes, even, &Write::strides);
  for_each_access(loop,
                  [&](const Access& access) { can = can && even(access.strides) && spans(loop, access, slow + 1); });
  return can;
}

// Those of a write that sums nothing, or else of the largest load that varies along every axis.
const Shape* swept_strides(const Loop& loop) {
  for (const Write& write : loop.writes) {
    if (!loop.sums(write)) return &write.strides;
  }
  const Read* widest = nullptr;
  for (const Read& read : loop.reads) {
    if (!read.loads() || std::ranges::count(read.parts[0].strides, 0) > 0) continue;
    if (!widest || size_of(read.dtype) > size_of(widest->dtype)) widest = &read;
  }
  return widest ? &widest->parts[0].strides : nullptr;
}

}  // namespace

int64_t Access::distinct_elements() const {
  int64_t count = 1;
  for (size_t axis = 0; axis < strides.size(); ++axis) count *= strides[axis] == 0 ? 1 : end[axis] - first[axis];
  return count;
}

const Write* Loop::sum() const {
  const auto found = std::ranges::find_if(writes, [&](const Write& write) { return sums(write); });
  return found == writes.end() ? nullptr : &*found;
}

bool Loop::covers(const Access& access) const {
  return access.end == extents && std::ranges::count(access.first, 0) == rank();
}

bool Loop::is_large(const Read& read) const {
  int64_t elements = 0;
  for (const Access& part : read.parts) elements += part.distinct_elements();
  return read.loads() && 4 * elements >= points();
}

std::map<int, Bytes> Loop::bytes_by_input() const {
  std::map<int, Bytes> bytes;
  for (const Read& read : reads) {
    for (const Access& part : read.parts) {
      if (part.input >= 0) bytes[part.input] += read.loads() ? part.distinct_elements() * size_of(read.dtype) : 0;
    }
  }
  return bytes;
}

Bytes Loop::bytes_read() const {
  Bytes total = 0;
  for (const auto& [input, bytes] : bytes_by_input()) total += bytes;
  return total;
}

Bytes Loop::bytes_written() const {
  Bytes total = 0;
  for (const Write& write : writes) total += write.type.bytes();
  return total;
}

bool Loop::may_overwrite(int output, int input) const {
  const Write& write = writes[output];
  if (sums(write)) return false;
  for (const Read& read : reads) {
    const bool same_width = read.loads() && size_of(read.dtype) == size_of(write.type.dtype);
    for (const Access& part : read.parts) {
      if (part.input == input && !(same_width && part.offset == 0 && part.strides == write.strides)) return false;
    }
  }
  return true;
}

Access LoopBuilder::access(int input, Shape strides, int64_t offset) const {
  return {input, offset, std::move(strides), Shape(loop_.rank()), loop_.extents};
}

Access LoopBuilder::broadcast(int input, const TensorType& type) const {
  Shape strides = type.strides();
  for (int axis = 0; axis < type.rank(); ++axis) strides[axis] = type.shape[axis] == 1 ? 0 : strides[axis];
  strides.insert(strides.begin(), loop_.rank() - type.rank(), 0);
  return access(input, strides);
}

int LoopBuilder::read(const Read& read) {
  if (read.parts.empty()) return add({});
  if (read.kind == Primitive::inside && loop_.covers(read.parts[0])) return add({.number = 1});
  const auto index = static_cast<int>(std::ranges::find(loop_.reads, read) - loop_.reads.begin());
  if (index == std::ssize(loop_.reads)) loop_.reads.push_back(read);
  return add({.kind = read.kind, .read = index});
}

int LoopBuilder::add(const Instruction& instruction) {
  const auto& [kind, arguments, number, read] = instruction;
  if (kind == Primitive::where && loop_.code[arguments[0]].kind == Primitive::number)
    return arguments[loop_.code[arguments[0]].number != 0 ? 1 : 2];
  const auto [entry, fresh] =
      known_.try_emplace({kind, arguments, std::bit_cast<uint32_t>(number), read}, std::ssize(loop_.code));
  if (fresh) loop_.code.push_back(instruction);
  return entry->second;
}

int LoopBuilder::add(const Scalar& formula, const std::function<int(const Scalar::Term&)>& leaf) {
  std::map<const Scalar::Term*, int> done;
  const std::function<int(const Scalar::Term&)> visit = [&](const Scalar::Term& term) {
    if (term.arguments.empty()) return term.kind == Primitive::number ? add({.number = term.number}) : leaf(term);
    if (const auto found = done.find(&term); found != done.end()) return found->second;
    Instruction instruction{term.kind};
    for (size_t i = 0; i < term.arguments.size(); ++i) instruction.arguments[i] = visit(term.arguments[i].term());
    return done[&term] = add(instruction);
  };
  return visit(formula.term());
}

bool LoopBuilder::is_exact(int value, DType dtype) const {
  const Instruction& made = loop_.code[value];
  switch (made.kind) {
    case Primitive::number: return made.number == 0 || made.number == 1;
    case Primitive::operand: return loop_.reads[made.read].dtype == dtype;
    case Primitive::round_f16: return dtype == DType::f16;
    case Primitive::round_bf16: return dtype == DType::bf16;
    case Primitive::where:
      // One level deep, as shared terms would make a full search exponential.
      return std::all_of(made.arguments.begin() + 1, made.arguments.end(), [&](int branch) {
        return loop_.code[branch].kind != Primitive::where && is_exact(branch, dtype);
      });
    default: return is_comparison(made.kind);
  }
}

int LoopBuilder::rounded(int value, DType dtype) {
  if (!is_half(dtype) || is_exact(value, dtype)) return value;
  return add({dtype == DType::f16 ? Primitive::round_f16 : Primitive::round_bf16, {value, -1, -1}});
}

void LoopBuilder::write(Write write) {
  if (!loop_.sums(write)) {
    if (write.scale != 1)
      write.value = add({Primitive::multiply, {write.value, add({.number = std::exchange(write.scale, 1)}), -1}});
    // The store rounds anyway.
    const Instruction& made = loop_.code[write.value];
    if (made.kind != Primitive::operand && made.arguments[0] >= 0 && made.arguments[1] < 0 &&
        is_exact(write.value, write.type.dtype))
      write.value = made.arguments[0];
  }
  loop_.writes.push_back(std::move(write));
}

Loop LoopBuilder::finish() {
  std::vector<bool> needed(loop_.code.size());
  for (const Write& write : loop_.writes) needed[write.value] = true;
  for (size_t i = needed.size(); i-- > 0;) {
    for (const int argument : loop_.code[i].arguments) {
      if (needed[i] && argument >= 0) needed[argument] = true;
    }
  }
  Loop result{.extents = loop_.extents, .writes = loop_.writes};
  std::vector<int> moved(needed.size());
  for (size_t i = 0; i < needed.size(); ++i) {
    if (!needed[i]) continue;
    moved[i] = static_cast<int>(result.code.size());
    Instruction& instruction = result.code.emplace_back(loop_.code[i]);
    for (int& argument : instruction.arguments) argument = argument < 0 ? -1 : moved[argument];
    if (instruction.read < 0) continue;
    result.reads.push_back(std::move(loop_.reads[instruction.read]));
    instruction.read = static_cast<int>(result.reads.size()) - 1;
  }
  for (Write& write : result.writes) write.value = moved[write.value];
  simplify_axes(result);
  return result;
}

bool split_axis(Loop& loop, int axis, int64_t inner) {
  const auto in_whole_runs = [&](const Access& a) { return a.first[axis] % inner == 0 && a.end[axis] % inner == 0; };
  bool can = loop.extents[axis] % inner == 0;
  for_each_access(loop, [&](const Access& access) {
    can = can && (in_whole_runs(access) || access.first[axis] / inner == (access.end[axis] - 1) / inner);
  });
  if (!can) return false;

  const auto replace = [&](Shape& by_axis, int64_t slow, int64_t fast) {
    by_axis[axis] = fast;
    by_axis.insert(by_axis.begin() + axis, slow);
  };
  replace(loop.extents, loop.extents[axis] / inner, inner);
  for (Write& write : loop.writes) replace(write.strides, write.strides[axis] * inner, write.strides[axis]);
  for_each_access(loop, [&](Access& access) {
    const int64_t last = access.end[axis] - 1;
    replace(access.strides, access.strides[axis] * inner, access.strides[axis]);
    replace(access.first, access.first[axis] / inner, access.first[axis] % inner);
    replace(access.end, last / inner + 1, last % inner + 1);
  });
  return true;
}

void reorder_axes(Loop& loop, const AxisOrder& order) {
  const auto pick = [&](Shape& by_axis) {
    Shape picked(order.size());
    std::ranges::transform(order, picked.begin(), [&](int axis) { return by_axis[axis]; });
    by_axis = std::move(picked);
  };
  pick(loop.extents);
  for (Write& write : loop.writes) pick(write.strides);
  for_each_access(loop, [&](Access& access) {
    for (Shape* by_axis : {&access.strides, &access.first, &access.end}) pick(*by_axis);
  });
}

AxisOrder by_falling_stride(const Shape& strides) {
  AxisOrder order = row_major_order(static_cast<int>(strides.size()));
  std::ranges::stable_sort(order, [&](int a, int b) { return strides[a] > strides[b]; });
  return order;
}

void simplify_axes(Loop& loop) {
  AxisOrder kept = row_major_order(loop.rank());
  std::erase_if(kept, [&](int axis) { return loop.extents[axis] == 1; });
  if (std::ssize(kept) < loop.rank()) reorder_axes(loop, kept);
  if (kept.empty()) {
    loop.extents = {1};
    for (Write& write : loop.writes) write.strides = {1};
    for_each_access(loop, [](Access& access) { access = {access.input, access.offset, {1}, {0}, {1}}; });
    return;
  }
  if (const Shape* strides = swept_strides(loop)) reorder_axes(loop, by_falling_stride(*strides));

  for (int slow = loop.rank() - 1; slow-- > 0;) {
    if (!can_join(loop, slow)) continue;
    const int64_t inner = loop.extents[slow + 1];
    loop.extents[slow + 1] *= loop.extents[slow];
    for_each_access(loop, [&](Access& access) {
      access.first[slow + 1] = access.first[slow] * inner;
      access.end[slow + 1] = access.end[slow] * inner;
    });
    kept = row_major_order(loop.rank());
    kept.erase(kept.begin() + slow);
    reorder_axes(loop, kept);
  }
}

}  // namespace snug
