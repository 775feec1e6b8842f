#include "snug/runtime/ir/formula.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <numbers>
#include <utility>

#include "snug/runtime/fail.h"
#include "snug/runtime/ir/limits.h"

namespace snug {
namespace {

using P = Primitive;

std::optional<Scalar> folded(Primitive kind, const std::vector<Scalar>& x) {
  const auto known = [&](size_t i) { return x[i].term().kind == P::number; };
  if (kind == P::where && known(0)) return x[is_number(x[0], 0) ? 2 : 1];
  if (kind == P::multiply && is_number(x[0], 1)) return x[1];
  if ((kind == P::multiply || kind == P::divide || kind == P::pow) && is_number(x[1], 1)) return x[0];
  if (kind == P::pow && is_number(x[1], 2)) return x[0] * x[0];
  if (kind == P::pow && is_number(x[1], 3)) return x[0] * x[0] * x[0];
  if (x.size() != 2 || !known(0) || !known(1)) return std::nullopt;
  const float a = x[0].term().number;
  const float b = x[1].term().number;
  switch (kind) {
    case P::add: return a + b;
    case P::subtract: return a - b;
    case P::multiply: return a * b;
    case P::divide: return b == 0 ? std::optional<Scalar>() : a / b;
    case P::less: return a < b;
    case P::less_equal: return a <= b;
    case P::equal: return a == b;
    case P::not_equal: return a != b;
    default: return std::nullopt;
  }
}

// Of `y` by its argument `i`. Written from `y` itself wherever that spares keeping the argument.
Scalar partial(const Scalar& y, int i) {
  const std::vector<Scalar>& x = y.term().arguments;
  switch (y.term().kind) {
    case P::abs: return (x[0] > 0) - (x[0] < 0);
    case P::sqrt: return 0.5 / y;
    case P::rsqrt: return -0.5 * y * y * y;
    case P::fast_reciprocal: return -y * y;
    case P::fast_exp2: return y * std::numbers::ln2;
    case P::exp: return y;
    case P::log: return 1 / x[0];
    case P::log1p: return 1 / (1 + x[0]);
    case P::sin: return cos(x[0]);
    case P::cos: return -sin(x[0]);
    case P::tanh: return fma(-y, y, 1);
    case P::sigmoid: return y * (1 - y);
    case P::erf: return 2 * std::numbers::inv_sqrtpi * exp(-x[0] * x[0]);
    case P::add: return 1;
    case P::subtract: return i == 0 ? 1 : -1;
    case P::multiply: return x[1 - i];
    case P::divide: return i == 0 ? 1 / x[1] : -(x[0] / x[1]) / x[1];
    case P::pow:
      if (i == 0) return where(equal(x[1], 0), 0, x[1] * pow(x[0], x[1] - 1));
      return where(equal(x[0], 0) * (x[1] >= 0), 0, pow(x[0], x[1]) * log(x[0]));
    case P::minimum: return where(equal(x[0], x[1]), 0.5, x[i] < x[1 - i]);
    case P::maximum: return where(equal(x[0], x[1]), 0.5, x[i] > x[1 - i]);
    case P::fma: return i == 2 ? 1 : x[1 - i];
    default: return 0;
  }
}

// Gives each term's `rule(term, the results of its arguments)`, once for a term that is shared.
template <typename Rule>
Scalar from_leaves_up(const Scalar& root, const Rule& rule) {
  std::map<const Scalar::Term*, Scalar> done;
  const auto visit = [&](const auto& self, const Scalar& x) -> Scalar {
    if (const auto found = done.find(&x.term()); found != done.end()) return found->second;
    std::vector<Scalar> results;
    results.reserve(x.term().arguments.size());
    for (const Scalar& argument : x.term().arguments) results.push_back(self(self, argument));
    return done.emplace(&x.term(), rule(x, results)).first->second;
  };
  return visit(visit, root);
}

template <typename Use>
void for_each_term(const Scalar& root, const Use& use) {
  from_leaves_up(root, [&](const Scalar& x, const std::vector<Scalar>& /*arguments*/) {
    use(x.term());
    return x;
  });
}

}  // namespace

Scalar Scalar::of_number(float number) { return leaf({.number = number}); }

Scalar leaf(Scalar::Term term) { return Scalar(std::make_shared<const Scalar::Term>(std::move(term))); }

Scalar compute(Primitive kind, std::vector<Scalar> arguments) {
  if (const std::optional<Scalar> simpler = folded(kind, arguments)) return *simpler;
  int depth = 0;
  for (const Scalar& argument : arguments) depth = std::max(depth, argument.term().depth + 1);
  if (depth > kDeepestFormula)
    reject("a formula, with its derivative, is more than {} operations deep", kDeepestFormula);
  return leaf({.kind = kind, .arguments = std::move(arguments), .depth = depth});
}

Scalar substitute(const Scalar& formula, const std::function<std::optional<Scalar>(const Scalar&)>& rule) {
  return from_leaves_up(formula, [&](const Scalar& x, const std::vector<Scalar>& arguments) {
    if (const std::optional<Scalar> replacement = rule(x)) return *replacement;
    return arguments.empty() ? x : compute(x.term().kind, arguments);
  });
}

std::set<int> operands_of(const Scalar& formula) {
  std::set<int> operands;
  for_each_term(formula, [&](const Scalar::Term& term) {
    if (term.kind == P::operand) operands.insert(term.operand);
  });
  return operands;
}

std::vector<double> numbers_of(const Scalar& formula) {
  std::vector<double> numbers;
  for_each_term(formula, [&](const Scalar::Term& term) {
    if (term.kind == P::number) numbers.push_back(term.number);
  });
  return numbers;
}

bool reads_piece(const Scalar& formula) {
  bool found = false;
  for_each_term(formula,
                [&](const Scalar::Term& term) { found |= term.kind >= P::draw && term.kind <= P::batch_samples; });
  return found;
}

Scalar derivative(const Scalar& formula, int operand) {
  return from_leaves_up(formula, [&](const Scalar& y, const std::vector<Scalar>& slopes) -> Scalar {
    const Scalar::Term& term = y.term();
    if (term.kind == P::operand) return term.operand == operand;
    if (term.kind == P::where && !(is_number(slopes[1], 0) && is_number(slopes[2], 0)))
      return where(term.arguments[0], slopes[1], slopes[2]);
    Scalar total = 0;
    for (int i = 0; i < std::ssize(slopes); ++i) {
      const Scalar factor = is_number(slopes[i], 0) ? 0 : partial(y, i);
      if (!is_number(factor, 0)) total = is_number(total, 0) ? slopes[i] * factor : total + slopes[i] * factor;
    }
    return total;
  });
}

Scalar carry(const Scalar& gradient, const Scalar& slope) {
  const Scalar::Term& term = slope.term();
  if (is_number(slope, 0)) return 0;
  if (term.kind == P::number && std::isfinite(term.number)) return gradient * slope;
  if (is_comparison(term.kind)) return where(slope, gradient, 0);
  const auto plain = [](const Scalar& x) { return x.term().kind == P::number || is_comparison(x.term().kind); };
  if (term.kind == P::where && (plain(term.arguments[1]) || plain(term.arguments[2])))
    return where(term.arguments[0], carry(gradient, term.arguments[1]), carry(gradient, term.arguments[2]));
  return where(equal(gradient, 0), 0, gradient * slope);
}

Scalar operator+(const Scalar& a, const Scalar& b) { return compute(P::add, {a, b}); }
Scalar operator-(const Scalar& a, const Scalar& b) { return compute(P::subtract, {a, b}); }
Scalar operator*(const Scalar& a, const Scalar& b) { return compute(P::multiply, {a, b}); }
Scalar operator/(const Scalar& a, const Scalar& b) { return compute(P::divide, {a, b}); }
Scalar fma(const Scalar& a, const Scalar& b, const Scalar& c) { return compute(P::fma, {a, b, c}); }
Scalar operator<(const Scalar& a, const Scalar& b) { return compute(P::less, {a, b}); }
Scalar operator<=(const Scalar& a, const Scalar& b) { return compute(P::less_equal, {a, b}); }
Scalar equal(const Scalar& a, const Scalar& b) { return compute(P::equal, {a, b}); }
Scalar not_equal(const Scalar& a, const Scalar& b) { return compute(P::not_equal, {a, b}); }
Scalar where(const Scalar& condition, const Scalar& a, const Scalar& b) { return compute(P::where, {condition, a, b}); }
Scalar minimum(const Scalar& a, const Scalar& b) { return compute(P::minimum, {a, b}); }
Scalar maximum(const Scalar& a, const Scalar& b) { return compute(P::maximum, {a, b}); }
Scalar abs(const Scalar& x) { return compute(P::abs, {x}); }
Scalar floor(const Scalar& x) { return compute(P::floor, {x}); }
Scalar sqrt(const Scalar& x) { return compute(P::sqrt, {x}); }
Scalar rsqrt(const Scalar& x) { return compute(P::rsqrt, {x}); }
Scalar pow(const Scalar& base, const Scalar& exponent) { return compute(P::pow, {base, exponent}); }
Scalar exp(const Scalar& x) { return compute(P::exp, {x}); }
Scalar log(const Scalar& x) { return compute(P::log, {x}); }
Scalar log1p(const Scalar& x) { return compute(P::log1p, {x}); }
Scalar sin(const Scalar& x) { return compute(P::sin, {x}); }
Scalar cos(const Scalar& x) { return compute(P::cos, {x}); }
Scalar tanh(const Scalar& x) { return compute(P::tanh, {x}); }
Scalar sigmoid(const Scalar& x) { return compute(P::sigmoid, {x}); }
Scalar erf(const Scalar& x) { return compute(P::erf, {x}); }

}  // namespace snug
