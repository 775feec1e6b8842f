#include <cmath>
#include <limits>
#include <numbers>

#include "snug/import/aten/table.h"
#include "snug/runtime/fail.h"

namespace snug::pt2 {
namespace {

Scalar toward_zero(const Scalar& x) { return where(x < 0, -floor(-x), floor(x)); }

Scalar is_infinite(const Scalar& x) { return equal(abs(x), HUGE_VALF); }

// Abramowitz and Stegun's formula 4.4.49 is right to 2e-8 in the first octant.
Scalar angle_of(const Scalar& y, const Scalar& x) {
  const Scalar longer = maximum(abs(x), abs(y));
  const Scalar t = where(equal(longer, 0), 0, minimum(abs(x), abs(y)) / longer);
  Scalar series = 0.0028662257;
  for (const double term :
       {-0.0161657367, 0.0429096138, -0.07528964, 0.1065626393, -0.1420889944, 0.1999355085, -0.3333314528, 1.0})
    series = fma(series, t * t, term);
  const Scalar in_quadrant = where(abs(y) > abs(x), std::numbers::pi / 2 - t * series, t * series);
  const Scalar in_half = where(x < 0, std::numbers::pi - in_quadrant, in_quadrant);
  return where(y < 0, -in_half, in_half);
}

void add_angles(Table& table) {
  using Slopes = std::vector<Scalar>;
  const auto of = [&](std::string_view ops, size_t operands, const Formula& formula,
                      Slopes (*slopes)(X, const Scalar&)) {
    table.add(ops, [=](const Call& call) {
      std::vector<Tensor> tensors{call[0]};
      if (operands > 1) tensors.push_back(call[1]);
      return map(call.statement.op, Kind::real, tensors, formula,
                 ElementwiseOp{call.statement.op, formula, false, slopes});
    });
  };
  of(
      "atan arctan", 1, [](X x) { return angle_of(x[0], 1); },
      [](X x, const Scalar&) { return Slopes{1 / (1 + x[0] * x[0])}; });
  of(
      "asin arcsin", 1, [](X x) { return angle_of(x[0], sqrt((1 - x[0]) * (1 + x[0]))); },
      [](X x, const Scalar&) { return Slopes{rsqrt(1 - x[0] * x[0])}; });
  of(
      "acos arccos", 1, [](X x) { return angle_of(sqrt((1 - x[0]) * (1 + x[0])), x[0]); },
      [](X x, const Scalar&) { return Slopes{-rsqrt(1 - x[0] * x[0])}; });
  of(
      "atan2 arctan2", 2, [](X x) { return angle_of(x[0], x[1]); },
      [](X x, const Scalar&) {
        const Scalar square = x[0] * x[0] + x[1] * x[1];
        return Slopes{where(square > 0, x[1] / square, 0), where(square > 0, -x[0] / square, 0)};
      });
}

Tensor quotient(const Call& call) {
  const std::string rounding = call.is("floor_divide") ? "floor" : call.text("rounding_mode", "");
  if (!rounding.empty()) {
    return map("divide", call.kind(), {call[0], call[1]},
               [&](X x) { return rounding == "floor" ? floor(x[0] / x[1]) : toward_zero(x[0] / x[1]); });
  }
  return call[0] / call[1];
}

Tensor clamped(const Call& call) {
  const Tensor x = call[0];
  const Formula formula = [](X a) { return minimum(maximum(a[0], a[1]), a[2]); };
  return map("clamp", call.kind(), {x, call.tensor("min", -HUGE_VAL), call.tensor("max", HUGE_VAL)}, formula,
             [&](Operands a) {
               return a[0].number || call.kind() != Kind::real ? ElementwiseOp{"clamp", formula}(a)
                                                               : clamp(a[0].value, a[1], a[2]);
             });
}

void add_arithmetic(Table& table) {
  const auto scaled = [](const Call& call, const Tensor& x) {
    return call.has("alpha") ? x * call.tensor("alpha") : x;
  };
  table.add("add", [=](const Call& call) { return call[0] + scaled(call, call[1]); });
  table.add("sub subtract", [=](const Call& call) { return call[0] - scaled(call, call[1]); });
  table.add("rsub", [=](const Call& call) { return call[1] - scaled(call, call[0]); });
  table.add("mul multiply", [](const Call& call) { return call[0] * call[1]; });
  table.add("div divide true_divide floor_divide", quotient);
  table.add("neg negative", [](const Call& call) { return call[0] * filled({}, -1, Kind::integer); });
  table.add("addcmul", [](const Call& call) { return call[0] + call[1] * call[2] * call.tensor("value", 1); });
  table.add("addcdiv", [](const Call& call) { return call[0] + call[1] / call[2] * call.tensor("value", 1); });
  table.add("lerp", [](const Call& call) { return call[0] + (call[1] - call[0]) * call[2]; });
  table.add("clamp clip clamp_min clamp_max", clamped);
  table.add("where", [](const Call& call) { return where(call[0], call[1], call[2]); });
  table.add("masked_fill", [](const Call& call) { return where(call[1], converted(call[2], call.kind()), call[0]); });
  table.add("nan_to_num", [](const Call& call) {
    constexpr double kLargest = std::numeric_limits<float>::max();
    return map("nan_to_num", call.kind(),
               {call[0], call.tensor("nan", 0), call.tensor("posinf", kLargest), call.tensor("neginf", -kLargest)},
               [](X x) {
                 return where(not_equal(x[0], x[0]), x[1], where(is_infinite(x[0]), where(x[0] > 0, x[2], x[3]), x[0]));
               });
  });
  // The gradient passes as if nothing had been written.
  table.add("straight_through", [](const Call& call) {
    if (call.kind() != Kind::real || call[0].numbers) return detach(call[1]);
    const ElementwiseOp op{"straight_through", [](X x) { return x[1]; }, false,
                           [](X, const Scalar&) {
                             return std::vector<Scalar>{1, 0};
                           }};
    return map(op.name, Kind::real, {call[0], detach(call[1])}, op.value, op);
  });
}

void add_formulas(Table& table) {
  const auto of = [&](size_t operands, std::string_view ops, const Formula& formula, bool keeps_half = false) {
    table.add(ops, [=](const Call& call) {
      const std::string name(ops.substr(0, ops.find(' ')));
      std::vector<Tensor> tensors{call[0]};
      if (operands > 1) tensors.push_back(call[1]);
      return map(name, call.kind(), tensors, formula,
                 ElementwiseOp{name, formula, keeps_half && call.kind() == Kind::real});
    });
  };
  of(2, "pow float_power", [](X x) { return pow(x[0], x[1]); });
  of(
      2, "maximum fmax", [](X x) { return maximum(x[0], x[1]); }, true);
  of(
      2, "minimum fmin", [](X x) { return minimum(x[0], x[1]); }, true);
  of(2, "remainder", [](X x) { return x[0] - floor(x[0] / x[1]) * x[1]; });
  of(2, "fmod", [](X x) { return x[0] - toward_zero(x[0] / x[1]) * x[1]; });
  of(2, "xlogy", [](X x) { return where(equal(x[0], 0), 0, x[0] * log(x[1])); });
  of(2, "logaddexp", [](X x) { return log_add_exp(x[0], x[1]); });
  of(2, "copysign", [](X x) { return where((x[1] < 0) + (1 / x[1] < 0), -abs(x[0]), abs(x[0])); });
  of(2, "hypot", [](X x) { return sqrt(x[0] * x[0] + x[1] * x[1]); });
  of(2, "eq", [](X x) { return equal(x[0], x[1]); });
  of(2, "ne not_equal", [](X x) { return not_equal(x[0], x[1]); });
  of(2, "lt less", [](X x) { return x[0] < x[1]; });
  of(2, "le less_equal", [](X x) { return x[0] <= x[1]; });
  of(2, "gt greater", [](X x) { return x[0] > x[1]; });
  of(2, "ge greater_equal", [](X x) { return x[0] >= x[1]; });
  of(
      1, "abs absolute", [](X x) { return abs(x[0]); }, true);
  of(1, "square", [](X x) { return x[0] * x[0]; });
  of(1, "reciprocal", [](X x) { return 1 / x[0]; });
  of(1, "sqrt", [](X x) { return sqrt(x[0]); });
  of(1, "rsqrt", [](X x) { return rsqrt(x[0]); });
  of(1, "exp", [](X x) { return exp(x[0]); });
  of(1, "exp2", [](X x) { return pow(2, x[0]); });
  of(1, "expm1", [](X x) { return where(abs(x[0]) < 1, tanh(x[0] / 2) * (exp(x[0]) + 1), exp(x[0]) - 1); });
  of(1, "log", [](X x) { return log(x[0]); });
  of(1, "log2", [](X x) { return log(x[0]) / log(Scalar(2)); });
  of(1, "log10", [](X x) { return log(x[0]) / log(Scalar(10)); });
  of(1, "log1p", [](X x) { return log1p(x[0]); });
  of(1, "tan", [](X x) { return sin(x[0]) / cos(x[0]); });
  of(1, "sinh", [](X x) { return (exp(x[0]) - exp(-x[0])) / 2; });
  of(1, "cosh", [](X x) { return (exp(x[0]) + exp(-x[0])) / 2; });
  of(1, "asinh arcsinh", [](X x) {
    const Scalar size = where(x[0] < 0, -x[0], x[0]);
    const Scalar result = log1p(size + size * size / (1 + sqrt(1 + size * size)));
    return where(x[0] < 0, -result, result);
  });
  of(1, "acosh arccosh", [](X x) { return log(x[0] + sqrt((x[0] - 1) * (x[0] + 1))); });
  of(1, "atanh arctanh", [](X x) { return (log1p(x[0]) - log1p(-x[0])) / 2; });
  of(1, "erf", [](X x) { return erf(x[0]); });
  of(1, "erfc", [](X x) { return 1 - erf(x[0]); });
  of(1, "floor", [](X x) { return floor(x[0]); });
  of(1, "ceil", [](X x) { return -floor(-x[0]); });
  of(1, "trunc fix", [](X x) { return toward_zero(x[0]); });
  of(1, "frac", [](X x) { return x[0] - toward_zero(x[0]); });
  of(1, "sign sgn", [](X x) { return (x[0] > 0) - (x[0] < 0); });
  of(1, "isnan", [](X x) { return not_equal(x[0], x[0]); });
  of(1, "isinf", [](X x) { return is_infinite(x[0]); });
  of(1, "isfinite", [](X x) { return abs(x[0]) < HUGE_VALF; });
  table.add("round", [](const Call& call) {
    const double scale = std::pow(10, call.real("decimals", 0));
    return map("round", call.kind(), {call[0]}, [=](X x) { return to_even(x[0] * scale) / scale; });
  });
  table.add("sin", [](const Call& call) {
    return unary(
        "sin", call[0], [](X x) { return sin(x[0]); }, snug::sin);
  });
  table.add("cos", [](const Call& call) {
    return unary(
        "cos", call[0], [](X x) { return cos(x[0]); }, snug::cos);
  });
}

void add_logic(Table& table) {
  const auto of = [&](size_t operands, std::string_view ops, const Formula& formula) {
    table.add(ops, [=](const Call& call) {
      if (call.kind() != Kind::boolean) reject("it is supported only for booleans");
      std::vector<Tensor> truths{converted(call[0], Kind::boolean)};
      if (operands > 1) truths.push_back(converted(call[1], Kind::boolean));
      return map(std::string(ops.substr(0, ops.find(' '))), Kind::boolean, truths, formula);
    });
  };
  of(1, "logical_not bitwise_not", [](X x) { return equal(x[0], 0); });
  of(2, "logical_and bitwise_and __and__", [](X x) { return x[0] * x[1]; });
  of(2, "logical_or bitwise_or __or__", [](X x) { return maximum(x[0], x[1]); });
  of(2, "logical_xor bitwise_xor __xor__", [](X x) { return not_equal(x[0], x[1]); });
}

}  // namespace

Tensor unary(const std::string& name, const Tensor& x, const Formula& formula, Value (*own)(Value)) {
  return map(name, Kind::real, {converted(x, Kind::real)}, formula,
             own ? OwnOp([=](Operands a) { return own(a[0].value); }) : OwnOp());
}

Scalar to_even(const Scalar& x) {
  const Scalar up = floor(x + 0.5);
  return where(equal(up - x, 0.5), 2 * floor(up / 2), up);
}

Scalar log_add_exp(const Scalar& a, const Scalar& b) {
  const Scalar top = maximum(a, b);
  return where(is_infinite(top), top, top + log1p(exp(-abs(a - b))));
}

void add_elementwise(Table& table) {
  add_arithmetic(table);
  add_formulas(table);
  add_angles(table);
  add_logic(table);
}

}  // namespace snug::pt2
