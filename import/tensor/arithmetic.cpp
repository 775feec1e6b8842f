#include <algorithm>
#include <cmath>
#include <map>

#include "snug/import/tensor/tensor.h"
#include "snug/ops/checks.h"
#include "snug/ops/elementwise/dropout.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/ops.h"

namespace snug::pt2 {
namespace {

using X = const Scalars&;
using Operands = const std::vector<Operand>&;

constexpr double kLargestHalf = 65504;

double evaluate(Primitive kind, double a, double b, double c) {
  using P = Primitive;
  switch (kind) {
    case P::abs: return std::abs(a);
    case P::floor: return std::floor(a);
    case P::sqrt: return std::sqrt(a);
    case P::rsqrt: return 1 / std::sqrt(a);
    case P::exp: return std::exp(a);
    case P::log: return std::log(a);
    case P::log1p: return std::log1p(a);
    case P::sin: return std::sin(a);
    case P::cos: return std::cos(a);
    case P::tanh: return std::tanh(a);
    case P::sigmoid: return 1 / (1 + std::exp(-a));
    case P::erf: return std::erf(a);
    case P::add: return a + b;
    case P::subtract: return a - b;
    case P::multiply: return a * b;
    case P::divide: return a / b;
    case P::pow: return std::pow(a, b);
    case P::minimum: return a < b || std::isnan(a) ? a : b;
    case P::maximum: return a > b || std::isnan(a) ? a : b;
    case P::less: return a < b;
    case P::less_equal: return a <= b;
    case P::equal: return a == b;
    case P::not_equal: return a != b;
    case P::fma: return a * b + c;
    case P::where: return a != 0 ? b : c;
    default: fail("primitive {} has no value on the host", static_cast<int>(kind));
  }
}

// A formula in doubles, as a list of steps. The first registers are the operands.
class HostFormula {
 public:
  HostFormula(const Formula& formula, int operands) : registers(operands) {
    std::vector<Scalar> x;
    x.reserve(operands);
    for (int i = 0; i < operands; ++i) x.push_back(operand_at(i));
    result_ = add(formula(Scalars(x)));
  }

  double run() {
    for (const Step& step : steps_)
      registers[step.result] =
          evaluate(step.kind, registers[step.arguments[0]], registers[step.arguments[1]], registers[step.arguments[2]]);
    return registers[result_];
  }

  std::vector<double> registers;

 private:
  struct Step {
    Primitive kind;
    std::array<int, 3> arguments{};
    int result = 0;
  };

  int add(const Scalar& x) {
    const Scalar::Term& term = x.term();
    if (term.kind == Primitive::operand) return term.operand;
    if (const auto known = places_.find(&term); known != places_.end()) return known->second;
    Step step{term.kind};
    std::ranges::transform(term.arguments, step.arguments.begin(),
                           [&](const Scalar& argument) { return add(argument); });
    step.result = static_cast<int>(registers.size());
    registers.push_back(term.number);
    if (term.kind != Primitive::number) steps_.push_back(step);
    return places_[&term] = step.result;
  }

  std::vector<Step> steps_;
  std::map<const Scalar::Term*, int> places_;
  int result_ = 0;
};

Tensor map_constants(Tensor result, const std::vector<Tensor>& operands, const Formula& formula) {
  HostFormula host(formula, static_cast<int>(operands.size()));
  // A row at a time, so that no operand is broadcast in memory.
  const int64_t length = result.held.empty() ? 1 : result.held.back();
  std::vector<Shape> strides(operands.size());
  std::ranges::transform(operands, strides.begin(), [](const Tensor& x) { return held_strides(x.held); });
  std::vector<double> numbers(element_count(result.held));
  std::vector<const double*> rows(operands.size());
  for (int64_t first = 0; first < std::ssize(numbers); first += length) {
    for (size_t i = 0; i < operands.size(); ++i) {
      rows[i] = operands[i].numbers->data();
      int64_t rest = first;
      for (int axis = result.rank(); axis-- > 0; rest /= result.held[axis])
        rows[i] += rest % result.held[axis] * strides[i][axis];
    }
    for (int64_t place = 0; place < length; ++place) {
      for (size_t i = 0; i < operands.size(); ++i)
        host.registers[i] = rows[i][place == 0 ? 0 : place * strides[i].back()];
      numbers[first + place] = host.run();
    }
  }
  const Tensor compact = constant(result.held, std::move(numbers));
  result.held = compact.held;
  result.numbers = compact.numbers;
  return result;
}

Operand operand_of(const Tensor& x, const Tensor& result) {
  if (x.is_number()) return x.numbers->front();
  Shape shape = x.held;
  if (result.batch && result.held[result.batch.axis] == 1) shape.erase(shape.begin() + result.batch.axis);
  if (!x.per_sample())
    shape.erase(shape.begin(), std::ranges::find_if(shape, [](int64_t extent) { return extent > 1; }));
  return stored(x, shape);
}

Tensor arithmetic(const std::string& name, const Tensor& a, const Tensor& b, const Formula& formula,
                  Value (*own)(Operand, Operand)) {
  const Kind kind = std::max({a.kind, b.kind, Kind::integer});
  return map(name, kind, {a, b}, formula,
             kind == Kind::real ? OwnOp([=](Operands x) { return own(x[0], x[1]); }) : OwnOp());
}

bool is_same_with(const Tensor& x, const Tensor& neutral, double number) {
  return neutral.is_number() && neutral.numbers->front() == number && neutral.shape.empty() &&
         x.kind >= std::max(neutral.kind, Kind::integer);
}

}  // namespace

Tensor map(const std::string& name, Kind kind, std::vector<Tensor> operands, const Formula& formula, const OwnOp& own) {
  Tensor result{.kind = kind};
  for (const Tensor& x : operands) result.shape = broadcast_shapes(result.shape, x.shape);
  for (Tensor& x : operands) x = with_rank(x, result.rank());
  result.batch = line_up(operands);
  result.held.assign(result.rank(), 1);
  for (const Tensor& x : operands) std::ranges::transform(result.held, x.held, result.held.begin(), std::ranges::max);
  if (std::ranges::all_of(operands, [](const Tensor& x) { return !!x.numbers; }) &&
      element_count(result.held) <= kMostConstantElements)
    return map_constants(result, operands, formula);
  std::vector<Operand> values;
  values.reserve(operands.size());
  for (const Tensor& x : operands) values.push_back(operand_of(x, result));
  return with_value(result, own ? own(values) : ElementwiseOp{name, formula}(values));
}

Tensor converted(const Tensor& x, Kind kind) {
  if (kind == Kind::boolean && x.kind != kind)
    return map("not_equal", kind, {x}, [](X a) { return not_equal(a[0], 0); });
  if (kind < x.kind)
    return detach(map("trunc", kind, {x}, [](X a) { return where(a[0] < 0, -floor(-a[0]), floor(a[0])); }));
  Tensor result = x;
  result.kind = kind;
  if (kind == Kind::real && x.value && !type_of(x.value).is_float()) result.value = cast(x.value, DType::f32);
  return result;
}

Tensor operator+(const Tensor& a, const Tensor& b) {
  return is_same_with(a, b, 0) ? a
                               : arithmetic(
                                     "add", a, b, [](X x) { return x[0] + x[1]; }, add);
}

Tensor operator-(const Tensor& a, const Tensor& b) {
  return arithmetic(
      "subtract", a, b, [](X x) { return x[0] - x[1]; }, subtract);
}

Tensor operator*(const Tensor& a, const Tensor& b) {
  return is_same_with(a, b, 1) ? a
                               : arithmetic(
                                     "multiply", a, b, [](X x) { return x[0] * x[1]; }, multiply);
}

Tensor operator/(const Tensor& a, const Tensor& b) {
  if (a.kind == Kind::real && is_same_with(a, b, 1)) return a;
  return map(
      "divide", Kind::real, {a, b}, [](X x) { return x[0] / x[1]; }, [](Operands x) { return divide(x[0], x[1]); });
}

Tensor operator<(const Tensor& a, const Tensor& b) {
  return map("less", Kind::boolean, {a, b}, [](X x) { return x[0] < x[1]; });
}

Tensor equal(const Tensor& a, const Tensor& b) {
  return map("equal", Kind::boolean, {a, b}, [](X x) { return equal(x[0], x[1]); });
}

Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b) {
  const Formula formula = [](X x) { return where(x[0], x[1], x[2]); };
  const Kind kind = std::max(a.kind, b.kind);
  // FP16 would make an infinity of the large number with which a model hides a score.
  const auto fits_half = [](const Tensor& x) {
    return !x.is_number() || std::abs(x.numbers->front()) <= kLargestHalf || std::isinf(x.numbers->front());
  };
  const bool keeps_half = kind == Kind::real && fits_half(a) && fits_half(b);
  return map("where", kind, {condition, a, b}, formula, ElementwiseOp{"where", formula, keeps_half});
}

Tensor detach(const Tensor& x) {
  return x.numbers || x.value.dtype() == DType::i32 ? x : with_value(x, snug::detach(x.value));
}

Tensor uniform(const Shape& shape, BatchAxis batch) {
  Graph& graph = Tracing::graph();
  Tensor result{shape, {}, Kind::real, batch};
  result.held = result.own();
  Shape whole = usual_shape(result);
  const int64_t elements = element_count(whole);
  if (batch) whole.insert(whole.begin(), graph.settings.samples);
  const Scope scope = graph.root() / graph.default_scope;
  const uint64_t key = random_key(earlier_uses(scope, "random"), scope.path() + ": random");
  const Scalar draw = leaf({.kind = Primitive::draw, .key = key, .sample_elements = batch ? elements : 0});
  const Traits traits{.samples = batch ? Samples::leading_axis : Samples::none, .stops_gradient = true};
  return with_value(
      result,
      emit_formula({.name = "random", .value = (draw + 0.5) * 0x1p-16, .traits = traits, .result = TensorType{whole}},
                   {graph.piece_info()}));
}

}  // namespace snug::pt2
