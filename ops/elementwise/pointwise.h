#pragma once

#include <array>

#include "snug/ops/elementwise/functions.h"
#include "snug/ops/math.h"
#include "snug/runtime/ir/graph.h"

namespace snug {

/// What the tracer knows about a Function.
struct FunctionInfo {
  std::string_view name;
  /// For each operand, what its slope reads of "a", "b", "c" and the result "y"; "=" for a slope of 1; null for none.
  std::array<const char*, 3> slope_reads;
  bool keeps_half = false;
  Linearity linearity = Linearity::none;
};
const FunctionInfo& info_of(Function function);

/// (the operands that are tensors) -> a Formula of each element. A smaller tensor repeats in storage order.
class Pointwise final : public Op {
 public:
  static constexpr int kSlots = 4;  // the function's operands, and then the gradient

  /// An operand as the kernels see it.
  struct Slot {
    int input = -1;  // or -1 for `number`
    float number = 0;
  };
  using Slots = std::array<Slot, kSlots>;

  Pointwise(Function function, int by, const Slots& slots);

  std::string_view name() const override { return name_; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override;
  std::vector<double> numbers() const override { return {slots_[0].number, slots_[1].number, slots_[2].number}; }
  void gradient(Backprop& step) const override;
  SNUG_KERNELS;

 private:
  Function function_;
  int by_;
  Slots slots_;
  std::string name_;
};

/// Appends the op. Its tensors are already of one type and one rank.
Value emit_pointwise(Function function, const std::vector<Operand>& operands, int by = -1,
                     const std::string& scope = "");

/// The gradient rule of a node that computes `function`, with its inputs in these slots.
void carry_back(Function function, const Pointwise::Slots& slots, Backprop& step);

}  // namespace snug
