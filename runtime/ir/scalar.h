#pragma once

#include <memory>
#include <type_traits>
#include <utility>

namespace snug {

/// A formula for one FP32 number. Every elementwise op is written with these, once, for both devices.
class Scalar {
 public:
  struct Term;

  template <typename Number>
  requires std::is_arithmetic_v<Number> Scalar(Number number) : Scalar(of_number(static_cast<float>(number))) {}
  explicit Scalar(std::shared_ptr<const Term> term) : term_(std::move(term)) {}

  const Term& term() const { return *term_; }

  friend Scalar operator+(const Scalar& a, const Scalar& b);
  friend Scalar operator-(const Scalar& a, const Scalar& b);
  friend Scalar operator*(const Scalar& a, const Scalar& b);
  friend Scalar operator/(const Scalar& a, const Scalar& b);
  friend Scalar operator-(const Scalar& x) { return x * -1; }
  /// a * b + c
  friend Scalar fma(const Scalar& a, const Scalar& b, const Scalar& c);

  /// A comparison is 1 where it holds, and 0 elsewhere.
  friend Scalar operator<(const Scalar& a, const Scalar& b);
  friend Scalar operator<=(const Scalar& a, const Scalar& b);
  friend Scalar operator>(const Scalar& a, const Scalar& b) { return b < a; }
  friend Scalar operator>=(const Scalar& a, const Scalar& b) { return b <= a; }
  friend Scalar equal(const Scalar& a, const Scalar& b);
  friend Scalar not_equal(const Scalar& a, const Scalar& b);
  /// `a` where the condition is not 0, and `b` elsewhere.
  friend Scalar where(const Scalar& condition, const Scalar& a, const Scalar& b);
  /// These two let NaN through, so that a failed forward pass shows in the loss.
  friend Scalar minimum(const Scalar& a, const Scalar& b);
  friend Scalar maximum(const Scalar& a, const Scalar& b);

  friend Scalar abs(const Scalar& x);
  friend Scalar floor(const Scalar& x);
  friend Scalar sqrt(const Scalar& x);
  friend Scalar rsqrt(const Scalar& x);
  friend Scalar pow(const Scalar& base, const Scalar& exponent);
  friend Scalar exp(const Scalar& x);
  friend Scalar log(const Scalar& x);
  friend Scalar log1p(const Scalar& x);
  friend Scalar sin(const Scalar& x);
  friend Scalar cos(const Scalar& x);
  friend Scalar tanh(const Scalar& x);
  friend Scalar sigmoid(const Scalar& x);
  friend Scalar erf(const Scalar& x);

 private:
  static Scalar of_number(float number);

  std::shared_ptr<const Term> term_;
};

}  // namespace snug
