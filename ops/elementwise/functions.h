#pragma once

#include <cmath>
#include <cstdint>

#include "snug/ops/portable.h"

// The functions of up to three numbers that Pointwise applies, and their slopes. A new one needs a line in each switch
// here and a row in pointwise.cpp's table.
namespace snug {

enum class Function : uint8_t {
  add,
  subtract,
  multiply,
  divide,
  pow,
  exp,
  log,
  sqrt,
  abs,
  sigmoid,
  tanh,
  silu,
  minimum,
  maximum,
  clamp,
  equal,
  not_equal,
  less,
  less_equal,
  where,
  logistic_loss,  // binary cross-entropy of the logit a and the target b
};
inline constexpr int kFunctions = static_cast<int>(Function::logistic_loss) + 1;

SNUG_PORTABLE inline float logistic(float x) { return 1 / (1 + expf(-x)); }
// Unlike fminf and fmaxf these let NaN through, so that a failed forward pass shows in the loss.
SNUG_PORTABLE inline float smaller(float a, float b) { return a < b || std::isnan(a) ? a : b; }
SNUG_PORTABLE inline float larger(float a, float b) { return a > b || std::isnan(a) ? a : b; }
SNUG_PORTABLE inline float power(float a, float b) { return b == 1 ? a : b == 2 ? a * a : powf(a, b); }

template <Function Which>
SNUG_PORTABLE float value_of(float a, float b, float c) {
  switch (Which) {
    case Function::add: return a + b;
    case Function::subtract: return a - b;
    case Function::multiply: return a * b;
    case Function::divide: return a / b;
    case Function::pow: return power(a, b);
    case Function::exp: return expf(a);
    case Function::log: return logf(a);
    case Function::sqrt: return sqrtf(a);
    case Function::abs: return fabsf(a);
    case Function::sigmoid: return logistic(a);
    case Function::tanh: return tanhf(a);
    case Function::silu: return a * logistic(a);
    case Function::minimum: return smaller(a, b);
    case Function::maximum: return larger(a, b);
    case Function::clamp: return smaller(larger(a, b), c);
    case Function::equal: return a == b;
    case Function::not_equal: return a != b;
    case Function::less: return a < b;
    case Function::less_equal: return a <= b;
    case Function::where: return a != 0 ? b : c;
    case Function::logistic_loss: return larger(a, 0) - a * b + log1pf(expf(-fabsf(a)));
  }
  return 0;
}

/// By the operand with that index, with PyTorch's choices at kinks. Where the table says "y", `a` is the result.
template <Function Which>
SNUG_PORTABLE float slope_of(int operand, float a, float b, float c) {
  const bool first = operand == 0;
  switch (Which) {
    case Function::subtract: return -1;
    case Function::multiply: return first ? b : a;
    case Function::divide: return first ? 1 / b : -(a / b) / b;
    case Function::pow:
      if (first) return b == 0 ? 0 : b * power(a, b - 1);
      return a == 0 && b >= 0 ? 0 : power(a, b) * logf(a);
    case Function::exp: return a;
    case Function::log: return 1 / a;
    case Function::sqrt: return 0.5F / a;
    case Function::abs: return static_cast<float>((a > 0) - (a < 0));
    case Function::sigmoid: return a * (1 - a);
    case Function::tanh: return 1 - a * a;
    case Function::silu: return logistic(a) * (1 + a * (1 - logistic(a)));
    case Function::minimum: return a == b ? 0.5F : (a < b) == first;
    case Function::maximum: return a == b ? 0.5F : (a > b) == first;
    case Function::clamp: return operand == (a > c || b > c ? 2 : a < b ? 1 : 0);
    case Function::where: return (a != 0) == (operand == 1);
    case Function::logistic_loss: return first ? logistic(a) - b : -a;
    default: return 0;
  }
}

/// A function's value, or with `by` 0 or more, `gradient` carried back to that operand.
template <Function Which>
struct Formula {
  int by;

  /// A gradient of 0 stays 0 even at an infinite slope, so padding and elements that `where` dropped leak no NaN.
  SNUG_PORTABLE float operator()(float a, float b, float c, float gradient) const {
    if (by < 0) return value_of<Which>(a, b, c);
    const float slope = slope_of<Which>(by, a, b, c);
    return gradient == 0 ? 0 : gradient * slope;
  }
};

/// Calls `body` with the function's Formula, so that a kernel chooses outside its loop.
template <int Index = 0, typename Body>
SNUG_PORTABLE void with_formula(Function function, int by, const Body& body) {
  if constexpr (Index < kFunctions) {
    if (static_cast<int>(function) == Index) return body(Formula<static_cast<Function>(Index)>{by});
    with_formula<Index + 1>(function, by, body);
  }
}

}  // namespace snug
