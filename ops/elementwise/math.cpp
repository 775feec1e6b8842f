#include "snug/ops/math.h"

#include "snug/ops/checks.h"
#include "snug/ops/elementwise/operands.h"
#include "snug/ops/ops.h"

namespace snug {
namespace {

// Broadcasting a target is nearly always a mistake, such as [N,1] against [N].
void expect_same_shape(std::string_view name, Value prediction, Value target) {
  if (prediction.shape() == target.shape()) return;
  reject_op("", name, {prediction, target},
            fmt::format("{} and {} differ", to_string(prediction.shape()), to_string(target.shape())));
}

Value reduced(Value losses, Reduction reduction) {
  return reduction == Reduction::mean ? mean(losses) : reduction == Reduction::sum ? sum(losses) : losses;
}

}  // namespace

Value add(Operand a, Operand b) { return apply_function(Function::add, {a, b}); }
Value subtract(Operand a, Operand b) { return apply_function(Function::subtract, {a, b}); }
Value multiply(Operand a, Operand b) { return apply_function(Function::multiply, {a, b}); }
Value divide(Operand a, Operand b) { return apply_function(Function::divide, {a, b}); }
Value pow(Operand base, Operand exponent) { return apply_function(Function::pow, {base, exponent}); }

Value exp(Value x) { return apply_function(Function::exp, {x}); }
Value log(Value x) { return apply_function(Function::log, {x}); }
Value sqrt(Value x) { return apply_function(Function::sqrt, {x}); }
Value abs(Value x) { return apply_function(Function::abs, {x}); }
Value sigmoid(Value x) { return apply_function(Function::sigmoid, {x}); }
Value tanh(Value x) { return apply_function(Function::tanh, {x}); }
Value silu(Value x) { return apply_function(Function::silu, {x}); }

Value minimum(Operand a, Operand b) { return apply_function(Function::minimum, {a, b}); }
Value maximum(Operand a, Operand b) { return apply_function(Function::maximum, {a, b}); }
Value clamp(Value x, Operand low, Operand high) { return apply_function(Function::clamp, {x, low, high}); }

Comparison equal(Operand a, Operand b) { return {apply_function(Function::equal, {a, b})}; }
Comparison not_equal(Operand a, Operand b) { return {apply_function(Function::not_equal, {a, b})}; }
Comparison operator<(Operand a, Operand b) { return {apply_function(Function::less, {a, b})}; }
Comparison operator<=(Operand a, Operand b) { return {apply_function(Function::less_equal, {a, b})}; }
Value where(Value condition, Operand a, Operand b) { return apply_function(Function::where, {condition, a, b}); }

Value mse_loss(Value prediction, Value target, Reduction reduction) {
  expect_same_shape("mse_loss", prediction, target);
  return reduced(pow(prediction - target, 2), reduction);
}

Value binary_cross_entropy_with_logits(Value logits, Value target, Reduction reduction) {
  expect_same_shape("binary_cross_entropy", logits, target);
  return reduced(apply_function(Function::logistic_loss, {logits, target}), reduction);
}

}  // namespace snug
