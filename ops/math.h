#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "snug/runtime/ir/scalar.h"
#include "snug/runtime/ir/value.h"

// Arithmetic on values, for losses and layers of your own. Names and formulas are PyTorch's, and operands broadcast as
// in NumPy. Integers and bytes count as FP32.
//
// FP16 and BF16 last through the sum or product of two tensors, silu, and the ops that round nothing: abs, minimum,
// maximum, clamp, where and comparisons. Everything else gives FP32.
namespace snug {

/// A value or a number.
struct Operand {
  Operand(Value value) : value(value) {}
  template <typename Number>
  requires(std::is_arithmetic_v<Number> && !std::is_same_v<Number, bool>) Operand(Number number)
      : number(static_cast<float>(number)) {}

  Value value;
  std::optional<float> number;
};

Value add(Operand a, Operand b);
Value subtract(Operand a, Operand b);
Value multiply(Operand a, Operand b);
Value divide(Operand a, Operand b);
inline Value operator+(Operand a, Operand b) { return add(a, b); }
inline Value operator-(Operand a, Operand b) { return subtract(a, b); }
inline Value operator*(Operand a, Operand b) { return multiply(a, b); }
inline Value operator/(Operand a, Operand b) { return divide(a, b); }
inline Value operator-(Value x) { return multiply(x, -1); }

Value pow(Operand base, Operand exponent);
Value exp(Value x);
Value log(Value x);
Value sqrt(Value x);
Value rsqrt(Value x);
Value sin(Value x);
Value cos(Value x);
Value abs(Value x);
Value sigmoid(Value x);
Value tanh(Value x);
Value silu(Value x);

Value minimum(Operand a, Operand b);
Value maximum(Operand a, Operand b);
Value clamp(Value x, Operand low, Operand high = std::numeric_limits<float>::infinity());

/// 1 where it holds and 0 elsewhere, so `*` is "and". It has no data while the model is traced, so `if` cannot test it.
struct Comparison : Value {
  explicit operator bool() const = delete;
};

/// `==` on two Values only asks whether they are the same Value.
Comparison equal(Operand a, Operand b);
Comparison not_equal(Operand a, Operand b);
Comparison operator<(Operand a, Operand b);
Comparison operator<=(Operand a, Operand b);
inline Comparison operator>(Operand a, Operand b) { return b < a; }
inline Comparison operator>=(Operand a, Operand b) { return b <= a; }
/// `a` where the condition is not 0, and `b` elsewhere.
Value where(Value condition, Operand a, Operand b);

/// The operands of an ElementwiseOp.
class Scalars {
 public:
  explicit Scalars(std::vector<Scalar> scalars) : scalars_(std::move(scalars)) {}

  size_t size() const { return scalars_.size(); }
  const Scalar& operator[](size_t index) const;

 private:
  std::vector<Scalar> scalars_;
};

/// An elementwise op of your own. It needs no kernel, and fuses with its neighbours as the built-in ones do.
struct ElementwiseOp {
  std::string name;
  std::function<Scalar(const Scalars& x)> value;
  /// Gives 16 bits for 16-bit operands, and not FP32.
  bool keeps_half = false;
  /// The derivative by each operand, given the result too. Unset, they are derived from `value`.
  std::function<std::vector<Scalar>(const Scalars& x, const Scalar& y)> slopes;

  /// Adds the op to the model.
  Value operator()(const std::vector<Operand>& operands) const;
};

/// `x`, but no gradient flows back through it.
Value detach(Value x);

/// Over `axes`, or over all of them. Reducing the samples' axis covers the whole batch, however it is split.
Value sum(Value x, const std::vector<int>& axes = {}, bool keep_axes = false);
Value mean(Value x, const std::vector<int>& axes = {}, bool keep_axes = false);

Value softmax(Value x, int axis = 1);
Value log_softmax(Value x, int axis = 1);

/// Picks from `x` along an axis. `index` has the shape of the result, which differs from x's on that axis alone, or is
/// any shape if `x` has rank 1. The index -100 picks 0.
Value gather(Value x, int axis, Value index);
/// Puts a new axis of extent `classes` at `axis` of the result. An ignored label gives all zeros.
Value one_hot(Value labels, int64_t classes, int axis = -1, int64_t ignored_label = -100);

/// One extent may be -1. A tensor that holds samples must keep its leading extent.
Value reshape(Value x, const Shape& shape);
/// The places from `start` up to `end` on any axis but the samples'. Negative ones count from the axis's end.
Value slice(Value x, int axis, int64_t start, int64_t end);
/// Axis i of the result is axis `axes[i]` of `x`. The samples' axis stays first. Nothing is copied.
Value permute(Value x, const std::vector<int>& axes);
/// Moves the elements `shift` places up an axis, and those that pass its end to its start.
Value roll(Value x, int64_t shift, int axis);

}  // namespace snug
