#include "snug/runtime/cuda/loop_writer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstddef>
#include <vector>

#include "snug/runtime/cuda/loop_text.h"
#include "snug/runtime/ir/state.h"

namespace snug::cuda {
namespace {

using Lanes = LoopSchedule::Lanes;

std::string field(const Read& read, size_t offset) {
  return fmt::format("piece{}[{}]", read.parts[0].input, offset / sizeof(int64_t));
}

std::string random_word(const Read& read, const std::string& place) {
  return fmt::format("random_bits({} ^ {}ULL, {})", field(read, offsetof(PieceInfo, random_key)), read.key, place);
}

std::string place_in_batch(const Read& read, const std::string& address) {
  return fmt::format("(({} + {}) * {} + {})", field(read, offsetof(PieceInfo, rank_first)),
                     field(read, offsetof(PieceInfo, first)), read.sample_elements, address);
}

}  // namespace

void LoopWriter::open_unrolled(char counter, int64_t count) {
  line("#pragma unroll\nfor (int {0} = 0; {0} < {1}; ++{0}) {{", counter, count);
}

void LoopWriter::decode(const AxisOrder& axes, const std::string& index, char name, int unit) {
  int64_t divisor = 1;
  for (size_t i = axes.size(); i-- > 0;) {
    const int step = axes[i] == loop_.rank() - 1 ? unit : 1;
    const int64_t count = loop_.extents[axes[i]] / step;
    line("const Index {}{} = ({}) / Index({}){} * {};", name, axes[i], index, divisor,
         i == 0 ? "" : fmt::format(" % Index({})", count), step);
    divisor *= count;
  }
}

std::string LoopWriter::address(const Access& access, char name) const {
  // A negative offset wraps round, and the rest of the sum brings it back.
  std::string sum = fmt::format("Index(Index({})", access.offset);
  if (schedule_.flat && name == 'b' && access.distinct_elements() > 1) return sum + " + flat)";
  for (int axis = 0; axis < loop_.rank(); ++axis) {
    if (access.strides[axis] != 0) sum += fmt::format(" + {}{} * Index({})", name, axis, access.strides[axis]);
  }
  return sum + ')';
}

std::string LoopWriter::inside(const Access& access, char name) const {
  std::vector<std::string> tests;
  for (int axis = 0; axis < loop_.rank(); ++axis) {
    if (access.first[axis] > 0) tests.push_back(fmt::format("{}{} >= {}", name, axis, access.first[axis]));
    if (access.end[axis] < loop_.extents[axis]) tests.push_back(fmt::format("{}{} < {}", name, axis, access.end[axis]));
  }
  return fmt::format("{}", fmt::join(tests, " && "));
}

bool LoopWriter::is_loaded(const Instruction& instruction) const {
  return instruction.kind == Primitive::operand && std::ranges::count(schedule_.turned, instruction.read) == 0;
}

bool LoopWriter::is_picked(const Read& read) const {
  const auto spans_the_sweep = [&](const Access& part) {
    return std::ranges::all_of(schedule_.swept, [&](int a) { return part.end[a] - part.first[a] == loop_.extents[a]; });
  };
  return read.parts.size() > 1 && schedule_.across < 0 && schedule_.lanes_of(loop_, read.parts) != Lanes::apart &&
         std::ranges::all_of(read.parts, spans_the_sweep);
}

bool LoopWriter::draws_by_words(const Read& read) const {
  return read.kind == Primitive::draw && schedule_.lanes % 4 == 0 && read.sample_elements % 4 == 0 &&
         schedule_.lanes_of(loop_, read.parts) == Lanes::vector;
}

void LoopWriter::declare_loads(bool steady, int count) {
  for (size_t i = 0; i < loop_.code.size(); ++i) {
    if (!is_loaded(loop_.code[i]) || schedule_.steady[i] != steady) continue;
    const Read& read = loop_.reads[loop_.code[i].read];
    const Lanes lanes = schedule_.lanes_of(loop_, read.parts);
    line("Pack<{}, {}> x{}[{}][{}] = {{}};", type_name(read.dtype), lanes == Lanes::vector ? schedule_.lanes : 1,
         loop_.code[i].read, count, lanes == Lanes::apart ? schedule_.lanes : 1);
  }
}

void LoopWriter::pick_parts() {
  for (int r = 0; r < std::ssize(loop_.reads); ++r) {
    const Read& read = loop_.reads[r];
    if (!is_picked(read)) continue;
    line("const {}* part{} = nullptr;", type_name(read.dtype), r);
    for (const int axis : schedule_.swept) line("Index stride{}_{} = 0;", r, axis);
    for (Access part : read.parts) {
      line("if ({}) {{", inside(part, 'b'));
      for (const int axis : schedule_.swept) line("stride{}_{} = {};", r, axis, std::exchange(part.strides[axis], 0));
      line("part{} = (const {}*)in{} + {};\n}}", r, type_name(read.dtype), part.input, address(part, 'b'));
    }
  }
}

void LoopWriter::load(int read, const std::string& target, char name, bool vector) {
  const Read& from = loop_.reads[read];
  if (vector && is_picked(from)) {
    std::string sum = "0";
    for (const int axis : schedule_.swept) sum += fmt::format(" + b{1} * stride{0}_{1}", read, axis);
    return line("if (part{1}) {0}.load(part{1} + Index({2}));", target, read, sum);
  }
  for (const Access& part : from.parts) {
    line("if ({}) {}.load((const {}*)in{} + {});", loop_.covers(part) ? "true" : inside(part, name), target,
         type_name(from.dtype), part.input, address(part, name));
  }
}

void LoopWriter::load_all(bool steady, const std::string& item) {
  for (size_t i = 0; i < loop_.code.size(); ++i) {
    if (!is_loaded(loop_.code[i]) || schedule_.steady[i] != steady) continue;
    const int read = loop_.code[i].read;
    if (schedule_.lanes_of(loop_, loop_.reads[read].parts) != Lanes::apart) {
      load(read, fmt::format("x{}[{}][0]", read, item), 'b', true);
      continue;
    }
    open_lanes();
    load(read, fmt::format("x{}[{}][l]", read, item), 'c');
    line("}}");
  }
}

void LoopWriter::open_lanes() {
  open_unrolled('l', schedule_.lanes);
  if (schedule_.flat) return decode(row_major_order(loop_.rank()), "flat + l", 'c', 1);
  for (int axis = 0; axis < loop_.rank(); ++axis)
    line("const Index c{0} = b{0}{1};", axis, axis == loop_.rank() - 1 ? " + l" : "");
}

std::string LoopWriter::value(int instruction) const {
  if (instruction < 0) return "";
  if (loop_.code[instruction].kind == Primitive::number) return literal(loop_.code[instruction].number);
  return fmt::format("v{}{}", instruction, schedule_.steady[instruction] ? "[l]" : "");
}

std::string LoopWriter::expression(const Instruction& instruction, const std::string& item) const {
  const auto& [kind, x, number, index] = instruction;
  if (index < 0) return fmt::format(fmt::runtime(pattern_of(kind)), value(x[0]), value(x[1]), value(x[2]));
  const Read& read = loop_.reads[index];
  const std::string place = address(read.parts[0], 'c');
  switch (kind) {
    case Primitive::inside: return loop_.covers(read.parts[0]) ? "1" : inside(read.parts[0], 'c');
    case Primitive::samples: return field(read, offsetof(PieceInfo, samples));
    case Primitive::batch_samples: return field(read, offsetof(PieceInfo, batch_samples));
    case Primitive::real:
      return fmt::format("{} < Index({} * {})", place, field(read, offsetof(PieceInfo, samples)), read.sample_elements);
    case Primitive::draw:
      if (draws_by_words(read)) return fmt::format("quarter(words{}[l / 4], l % 4)", index);
      return fmt::format("quarter({}, {} % 4)", random_word(read, place_in_batch(read, place) + " / 4"),
                         place_in_batch(read, place));
    default: break;
  }
  if (!is_loaded(instruction)) return fmt::format("tile{}[along + l][across]", index);
  const Lanes lanes = schedule_.lanes_of(loop_, read.parts);
  return fmt::format("x{}[{}][{}][{}]", index, item, lanes == Lanes::apart ? 'l' : '0',
                     lanes == Lanes::vector ? 'l' : '0');
}

void LoopWriter::compute_steady() {
  const auto is_named = [&](size_t i) { return schedule_.steady[i] && loop_.code[i].kind != Primitive::number; };
  declare_loads(true, 1);
  load_all(true, "0");
  for (size_t i = 0; i < loop_.code.size(); ++i) {
    if (is_named(i)) line("float v{}[{}];", i, schedule_.lanes);
  }
  for (int r = 0; r < std::ssize(loop_.reads); ++r) draw_words(r);
  open_lanes();
  for (size_t i = 0; i < loop_.code.size(); ++i) {
    if (is_named(i)) line("v{}[l] = {};", i, expression(loop_.code[i], "0"));
  }
  line("}}");
}

void LoopWriter::draw_words(int read) {
  const Read& draw = loop_.reads[read];
  if (!draws_by_words(draw)) return;
  line("u64 words{}[{}];", read, schedule_.lanes / 4);
  open_unrolled('w', schedule_.lanes / 4);
  line("words{}[w] = {};\n}}", read, random_word(draw, place_in_batch(draw, address(draw.parts[0], 'b')) + " / 4 + w"));
}

void LoopWriter::compute(const std::string& item) {
  for (int r = 0; r < std::ssize(loop_.reads); ++r) draw_words(r);
  for (size_t o = 0; o < loop_.writes.size(); ++o) line("float y{}[{}];", o, schedule_.lanes);
  open_lanes();
  for (size_t i = 0; i < loop_.code.size(); ++i) {
    if (!schedule_.steady[i] && loop_.code[i].kind != Primitive::number)
      line("const float v{} = {};", i, expression(loop_.code[i], item));
  }
  for (size_t o = 0; o < loop_.writes.size(); ++o) {
    const Write& write = loop_.writes[o];
    if (loop_.sums(write)) {
      line("sum{}[{}] += {};", o, schedule_.keeps_last ? "l" : "l % 2", value(write.value));
    } else {
      line("y{}[l] = {};", o, value(write.value));
    }
  }
  line("}}");
  for (int o = 0; o < std::ssize(loop_.writes); ++o) {
    if (!loop_.sums(loop_.writes[o])) store(o);
  }
}

void LoopWriter::store(int output) {
  const Access access = access_of(loop_, loop_.writes[output]);
  if (schedule_.lanes_of(loop_, {access}) == Lanes::vector)
    return line("store<{0}>(out{1} + {2}, y{1});", schedule_.lanes, output, address(access, 'b'));
  open_lanes();
  line("store<1>(out{0} + {1}, y{0} + l);\n}}", output, address(access, 'c'));
}

}  // namespace snug::cuda
