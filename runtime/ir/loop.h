#pragma once

#include <array>
#include <compare>
#include <map>
#include <tuple>
#include <vector>

#include "snug/runtime/ir/formula.h"
#include "snug/runtime/ir/tensor_type.h"

// A generated kernel as plain data: formulas that are worked out at each point of a box of indices. It speaks of memory
// alone, so views and orders are nothing but strides here.
namespace snug {

/// The elements `offset + strides . point` of an input, for the points from `first` up to `end`.
struct Access {
  int input = -1;
  int64_t offset = 0;
  Shape strides;
  Shape first;
  Shape end;

  bool operator==(const Access&) const = default;
  int64_t distinct_elements() const;
};

/// A leaf that varies with the point. A load (an `operand`) may have several disjoint parts, as a concatenation has,
/// and gives 0 outside them. A `draw` or `real` takes its one part's address for the element's place, and its input for
/// the PieceInfo.
struct Read {
  Primitive kind = Primitive::operand;
  DType dtype = DType::f32;
  std::vector<Access> parts;
  uint64_t key = 0;
  int64_t sample_elements = 0;

  bool operator==(const Read&) const = default;
  bool loads() const { return kind == Primitive::operand; }
};

struct Instruction {
  Primitive kind = Primitive::number;
  std::array<int, 3> arguments{-1, -1, -1};  // earlier instructions
  float number = 0;
  int read = -1;
};

/// An output. It is the sum over the axes whose stride is 0, times `scale`.
struct Write {
  TensorType type;
  int value = 0;
  Shape strides;
  float scale = 1;
};

struct Loop {
  Shape extents;  // the slowest first
  std::vector<Read> reads;
  std::vector<Instruction> code;
  std::vector<Write> writes;  // those that sum all do so over the same axes

  int rank() const { return static_cast<int>(extents.size()); }
  int64_t points() const { return element_count(extents); }
  bool sums(const Write& write) const { return write.type.elements() < points(); }
  /// The first write that sums, or null.
  const Write* sum() const;
  bool covers(const Access& access) const;
  /// Whether it is a load of so much that it weighs in the time and the memory.
  bool is_large(const Read& read) const;

  /// By input, each element once.
  std::map<int, Bytes> bytes_by_input() const;
  Bytes bytes_read() const;
  Bytes bytes_written() const;
  /// Whether each element of the input is read only at the point that writes that element of the output.
  bool may_overwrite(int output, int input) const;
};

/// Makes a Loop, in which equal reads and instructions stand once.
class LoopBuilder {
 public:
  explicit LoopBuilder(Shape extents) { loop_.extents = std::move(extents); }

  /// Of all points.
  Access access(int input, Shape strides, int64_t offset = 0) const;
  /// Of a tensor that broadcasts to the extents.
  Access broadcast(int input, const TensorType& type) const;

  int read(const Read& read);
  int load(DType dtype, std::vector<Access> parts) { return read({.dtype = dtype, .parts = std::move(parts)}); }
  int add(const Instruction& instruction);
  /// `leaf` gives the instruction of each leaf that is not a number.
  int add(const Scalar& formula, const std::function<int(const Scalar::Term&)>& leaf);
  /// As it is after a round trip through memory of that type. So fusing changes no bit of an elementwise result.
  int rounded(int value, DType dtype);
  void write(Write write);

  /// Drops what no write needs.
  Loop finish();

 private:
  bool is_exact(int value, DType dtype) const;

  Loop loop_;
  std::map<std::tuple<Primitive, std::array<int, 3>, uint32_t, int>, int> known_;
};

/// Makes the axis into two, of which the faster has the extent `inner`. False if that would cut a box unevenly.
bool split_axis(Loop& loop, int axis, int64_t inner);
/// Keeps the axes that `order` names, in that order.
void reorder_axes(Loop& loop, const AxisOrder& order);
/// The axes, from the largest of these strides to the smallest.
AxisOrder by_falling_stride(const Shape& strides);
/// Sorts the axes by the memory that the loop sweeps, and joins them where it can. At least one axis stays.
void simplify_axes(Loop& loop);

}  // namespace snug
