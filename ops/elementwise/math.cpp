#include "snug/ops/math.h"

#include <numbers>
#include <vector>

#include "snug/ops/checks.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/elementwise/operands.h"
#include "snug/ops/ops.h"
#include "snug/ops/reduce/batch_sums.h"
#include "snug/ops/transformer.h"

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

using X = const Scalars&;
constexpr bool kKeepsHalf = true;

// 16 bits last through the sum or product of two tensors alone.
bool are_tensors(const Operand& a, const Operand& b) { return !a.number && !b.number; }

// The standard normal distribution at a point. Abramowitz and Stegun's formula 26.2.17 is right to 7.5e-8 and shares
// its exponential with the density; with erf, a GPU's arithmetic would outlast its memory traffic.
struct NormalAt {
  Scalar density;
  Scalar share_below = 0;

  explicit NormalAt(const Scalar& x)
      : density(0.39894228 * compute(Primitive::fast_exp2, {-std::numbers::log2e / 2 * x * x})) {
    const Scalar t = compute(Primitive::fast_reciprocal, {fma(0.2316419, abs(x), 1)});
    Scalar series = 1.330274429;
    for (const double term : {-1.821255978, 1.781477937, -0.356563782, 0.31938153}) series = fma(series, t, term);
    const Scalar tail = density * t * series;
    share_below = where(x < 0, tail, 1 - tail);
  }
};

Value activation_of(Value x, std::string_view name) {
  checked("", name, {x}, [&] { expect_float(type_of(x)); });
  return whole(x, name);
}

}  // namespace

Value add(Operand a, Operand b) {
  return emit_elementwise({"add", [](X x) { return x[0] + x[1]; }, are_tensors(a, b)}, {a, b},
                          {.linearity = Linearity::all_inputs, .adds = true, .fits_half = true});
}
Value subtract(Operand a, Operand b) {
  return emit_elementwise({"subtract", [](X x) { return x[0] - x[1]; }}, {a, b},
                          {.linearity = Linearity::all_inputs, .fits_half = true});
}
Value multiply(Operand a, Operand b) {
  return emit_elementwise({"multiply", [](X x) { return x[0] * x[1]; }, are_tensors(a, b)}, {a, b},
                          {.linearity = Linearity::one_input, .fits_half = true});
}
// It is linear only in its numerator, and the tracer leaves no sum in a denominator.
Value divide(Operand a, Operand b) {
  return emit_elementwise({"divide", [](X x) { return x[0] / x[1]; }}, {a, b},
                          {.linearity = Linearity::one_input, .fits_half = b.number.has_value()});
}

Value pow(Operand base, Operand exponent) {
  return ElementwiseOp{"pow", [](X x) { return pow(x[0], x[1]); }}({base, exponent});
}
Value exp(Value x) {
  return ElementwiseOp{"exp", [](X x) { return exp(x[0]); }}({x});
}
Value log(Value x) {
  return ElementwiseOp{"log", [](X x) { return log(x[0]); }}({x});
}
Value sqrt(Value x) {
  return ElementwiseOp{"sqrt", [](X x) { return sqrt(x[0]); }}({x});
}
Value rsqrt(Value x) {
  return ElementwiseOp{"rsqrt", [](X x) { return rsqrt(x[0]); }}({x});
}
Value abs(Value x) {
  return ElementwiseOp{"abs", [](X x) { return abs(x[0]); }, kKeepsHalf}({x});
}
Value sin(Value x) {
  return emit_elementwise({"sin", [](X x) { return sin(x[0]); }}, {x}, {.fits_half = true});
}
Value cos(Value x) {
  return emit_elementwise({"cos", [](X x) { return cos(x[0]); }}, {x}, {.fits_half = true});
}
Value tanh(Value x) {
  return emit_elementwise({"tanh", [](X x) { return tanh(x[0]); }}, {x}, {.fits_half = true});
}
Value sigmoid(Value x) {
  return emit_elementwise({"sigmoid", [](X x) { return sigmoid(x[0]); }}, {x}, {.fits_half = true});
}

// A deep network has thousands of these, and each op holds its formulas.
Value relu(Value x) {
  static const auto op = std::make_shared<const Relu>(Activation::relu());
  return Graph::of(x).add(op, {activation_of(x, "relu")})[0];
}
Value relu6(Value x) { return emit(Relu(Activation::relu(6)), {activation_of(x, "relu6")}); }
Value silu(Value x) {
  const auto slopes = [](X x, const Scalar& /*y*/) {
    const Scalar gate = sigmoid(x[0]);
    return std::vector{fma(x[0] * gate, 1 - gate, gate)};
  };
  return ElementwiseOp{"silu", [](X x) { return x[0] * sigmoid(x[0]); }, kKeepsHalf, slopes}({x});
}
Value gelu(Value x) {
  const auto value = [](X x) { return x[0] * NormalAt(x[0]).share_below; };
  const auto slopes = [](X x, const Scalar& /*y*/) {
    const NormalAt normal(x[0]);
    return std::vector{fma(x[0], normal.density, normal.share_below)};
  };
  return ElementwiseOp{"gelu", value, kKeepsHalf, slopes}({activation_of(x, "gelu")});
}
Value gelu_tanh(Value x) {
  // (1 + tanh(u)) / 2 is sigmoid(2u).
  constexpr double kTwice = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const auto value = [=](X x) { return x[0] * sigmoid(x[0] * fma(x[0] * x[0], 0.044715 * kTwice, kTwice)); };
  return ElementwiseOp{"gelu_tanh", value, kKeepsHalf}({x});
}

Value minimum(Operand a, Operand b) {
  return ElementwiseOp{"minimum", [](X x) { return minimum(x[0], x[1]); }, kKeepsHalf}({a, b});
}
Value maximum(Operand a, Operand b) {
  return ElementwiseOp{"maximum", [](X x) { return maximum(x[0], x[1]); }, kKeepsHalf}({a, b});
}
Value clamp(Value x, Operand low, Operand high) {
  const auto slopes = [](X x, const Scalar& /*y*/) {
    const auto unless_high = [&](const Scalar& high, const Scalar& other) {
      return where(x[0] > x[2], high, where(x[1] > x[2], high, other));
    };
    return std::vector{unless_high(0, where(x[0] < x[1], 0, 1)), unless_high(0, x[0] < x[1]), unless_high(1, 0)};
  };
  const auto value = [](X x) { return minimum(maximum(x[0], x[1]), x[2]); };
  return ElementwiseOp{"clamp", value, kKeepsHalf, slopes}({x, low, high});
}

Comparison equal(Operand a, Operand b) {
  return {ElementwiseOp{"equal", [](X x) { return equal(x[0], x[1]); }, kKeepsHalf}({a, b})};
}
Comparison not_equal(Operand a, Operand b) {
  return {ElementwiseOp{"not_equal", [](X x) { return not_equal(x[0], x[1]); }, kKeepsHalf}({a, b})};
}
Comparison operator<(Operand a, Operand b) {
  return {ElementwiseOp{"less", [](X x) { return x[0] < x[1]; }, kKeepsHalf}({a, b})};
}
Comparison operator<=(Operand a, Operand b) {
  return {ElementwiseOp{"less_equal", [](X x) { return x[0] <= x[1]; }, kKeepsHalf}({a, b})};
}
Value where(Value condition, Operand a, Operand b) {
  return ElementwiseOp{"where", [](X x) { return where(x[0], x[1], x[2]); }, kKeepsHalf}({condition, a, b});
}

Value mse_loss(Value prediction, Value target, Reduction reduction) {
  expect_same_shape("mse_loss", prediction, target);
  return reduced(pow(prediction - target, 2), reduction);
}

Value binary_cross_entropy_with_logits(Value logits, Value target, Reduction reduction) {
  expect_same_shape("binary_cross_entropy", logits, target);
  const ElementwiseOp loss{.name = "binary_cross_entropy",
                           .value = [](X x) { return maximum(x[0], 0) - x[0] * x[1] + log1p(exp(-abs(x[0]))); },
                           .slopes =
                               [](X x, const Scalar& /*y*/) {
                                 return std::vector{sigmoid(x[0]) - x[1], -x[0]};
                               }};
  return reduced(loss({logits, target}), reduction);
}

}  // namespace snug
