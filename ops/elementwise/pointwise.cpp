#include "snug/ops/elementwise/pointwise.h"

#include <algorithm>

#include "snug/ops/checks.h"
#include "snug/ops/reduce/reduce.h"

namespace snug {
namespace {

constexpr bool kKeepsHalf = true;

// In the order of Function. A quotient is linear only in its numerator, and the tracer leaves no sum in a denominator.
constexpr std::array<FunctionInfo, kFunctions> kTable{{
    {"add", {"=", "="}, false, Linearity::all_inputs},
    {"subtract", {"=", ""}, false, Linearity::all_inputs},
    {"multiply", {"b", "a"}, false, Linearity::one_input},
    {"divide", {"b", "ab"}, false, Linearity::one_input},
    {"pow", {"ab", "ab"}},
    {"exp", {"y"}},
    {"log", {"a"}},
    {"sqrt", {"y"}},
    {"abs", {"a"}, kKeepsHalf},
    {"sigmoid", {"y"}},
    {"tanh", {"y"}},
    {"silu", {"a"}, kKeepsHalf},
    {"minimum", {"ab", "ab"}, kKeepsHalf},
    {"maximum", {"ab", "ab"}, kKeepsHalf},
    {"clamp", {"abc", "abc", "abc"}, kKeepsHalf},
    {"equal", {}, kKeepsHalf},
    {"not_equal", {}, kKeepsHalf},
    {"less", {}, kKeepsHalf},
    {"less_equal", {}, kKeepsHalf},
    {"where", {nullptr, "a", "a"}, kKeepsHalf},
    {"binary_cross_entropy", {"ab", "a"}},
}};

// Leaves out what the slope does not read, so that the planner need not keep it.
Value times_slope(Function function, int by, const Pointwise::Slots& slots, const Backprop& step) {
  const std::string_view reads = info_of(function).slope_reads[by];
  if (reads == "=") return step.gradient();
  std::vector<Operand> operands{0, 0, 0, step.gradient()};
  for (const char letter : reads) {
    const int index = letter == 'y' ? 0 : letter - 'a';
    const auto [input, number] = slots[index];
    operands[index] = letter == 'y' ? Operand(step.output()) : input < 0 ? Operand(number) : Operand(step.input(input));
  }
  return emit_pointwise(function, operands, by, step.scope());
}

}  // namespace

const FunctionInfo& info_of(Function function) { return kTable[static_cast<size_t>(function)]; }

Pointwise::Pointwise(Function function, int by, const Slots& slots)
    : function_(function), by_(by), slots_(slots), name_(info_of(function).name) {
  if (by >= 0) name_ += "_gradient";
}

std::vector<TensorType> Pointwise::infer(Types inputs) const {
  return {*std::max_element(inputs.begin(), inputs.end(),
                            [](const TensorType& a, const TensorType& b) { return a.elements() < b.elements(); })};
}

Traits Pointwise::traits() const {
  const FunctionInfo& info = info_of(function_);
  Traits traits{.linearity = info.linearity, .stops_gradient = !info.slope_reads[0] && !info.slope_reads[1]};
  for (int slot = kSlots; slot-- > 0;) {  // a gradient first, as nothing else is likely to read it
    if (slots_[slot].input >= 0) traits.overwrites.push_back({0, slots_[slot].input});
  }
  return traits;
}

void Pointwise::gradient(Backprop& step) const { carry_back(function_, slots_, step); }

Value emit_pointwise(Function function, const std::vector<Operand>& operands, int by, const std::string& scope) {
  Pointwise::Slots slots;
  std::vector<Value> inputs;
  for (size_t i = 0; i < operands.size(); ++i) {
    slots[i] = {operands[i].number ? -1 : static_cast<int>(inputs.size()), operands[i].number.value_or(0)};
    if (!operands[i].number) inputs.push_back(operands[i].value);
  }
  return emit(Pointwise(function, by, slots), inputs, scope);
}

void carry_back(Function function, const Pointwise::Slots& slots, Backprop& step) {
  // The smaller operands come last, and go first, so that the first one's gradient can take the incoming one's place.
  for (int by = Pointwise::kSlots - 1; by-- > 0;) {
    const int input = slots[by].input;
    if (input < 0 || !step.wants(input) || !info_of(function).slope_reads[by]) continue;
    const Value full = times_slope(function, by, slots, step);
    const TensorType type = type_of(step.input(input));
    const int64_t repeats = type_of(full).elements() / type.elements();
    // The padding's gradient is zero, so the sum need not know where it starts.
    const Reduce over_repeats({.extent = repeats, .inner = type.elements()}, type);
    step.set(input, repeats == 1 ? full : emit(over_repeats, {full, step.piece_info()}, step.scope()));
  }
}

}  // namespace snug
