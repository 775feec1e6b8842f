#include <numbers>

#include "snug/import/aten/table.h"
#include "snug/ops/ops.h"
#include "snug/ops/transformer.h"
#include "snug/runtime/fail.h"

namespace snug::pt2 {
namespace {

// It keeps 16 bits, as snug's own activations do.
Tensor activation(const Call& call, const Formula& formula) {
  return map(call.statement.op, Kind::real, {call[0]}, formula, ElementwiseOp{call.statement.op, formula, true});
}

// Unlike clamp, it passes no gradient at its bounds.
Scalar between(const Scalar& x, const Scalar& low, const Scalar& high) {
  return where(x <= low, low, where(x >= high, high, x));
}

Scalar soft_plus(const Scalar& x) { return maximum(x, 0) + log1p(exp(-abs(x))); }

Tensor hard_tanh(const Call& call) {
  const double low = call.is("relu6") ? 0 : call.real("min_val", -1);
  const double high = call.is("relu6") ? 6 : call.real("max_val", 1);
  const Formula formula = [=](X x) { return between(x[0], low, high); };
  return low == 0 && high == 6 ? unary("relu6", call[0], formula, relu6) : activation(call, formula);
}

Tensor gelu_of(const Call& call) {
  if (call.text("approximate", "none") == "none")
    return unary(
        "gelu", call[0], [](X x) { return x[0] * (1 + erf(x[0] / std::numbers::sqrt2)) / 2; }, gelu);
  constexpr double kFactor = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return unary(
      "gelu_tanh", call[0], [=](X x) { return x[0] * (1 + tanh(kFactor * (x[0] + 0.044715 * pow(x[0], 3)))) / 2; },
      gelu_tanh);
}

Tensor exponential_unit(const Call& call) {
  const bool selu = call.is("selu");
  const double alpha = selu ? 1.6732632423543772 : call.real("alpha", 1);
  const double scale = selu ? 1.0507009873554805 : call.real("scale", 1);
  const double rate = call.is("celu") ? 1 / alpha : call.real("input_scale", 1);
  return activation(call, [=](X x) { return scale * where(x[0] > 0, x[0], alpha * (exp(x[0] * rate) - 1)); });
}

Tensor parametric_relu(const Call& call) {
  const Tensor x = call[0];
  Shape along(x.rank(), 1);
  if (x.rank() > 1) along[1] = element_count(call[1].shape);
  const Formula formula = [](X a) { return where(a[0] > 0, a[0], a[0] * a[1]); };
  return map("prelu", Kind::real, {x, call.is("prelu") ? reshape(call[1], along) : call[1]}, formula,
             ElementwiseOp{"prelu", formula, true});
}

Tensor gated_linear_unit(const Call& call) {
  const int axis = call.axis("dim", -1);
  const int64_t half = call[0].extent(axis) / 2;
  const Formula formula = [](X x) { return x[0] * sigmoid(x[1]); };
  return map("glu", Kind::real, {slice(call[0], axis, 0, half), slice(call[0], axis, half, half)}, formula,
             ElementwiseOp{"glu", formula, true});
}

}  // namespace

void add_activations(Table& table) {
  const auto own = [&](const char* op, const Formula& formula, Value (*function)(Value)) {
    table.add(op, [=](const Call& call) { return unary(op, call[0], formula, function); });
  };
  own(
      "relu", [](X x) { return maximum(x[0], 0); }, relu);
  own(
      "silu", [](X x) { return x[0] * sigmoid(x[0]); }, silu);
  own(
      "sigmoid", [](X x) { return sigmoid(x[0]); }, snug::sigmoid);
  own(
      "tanh", [](X x) { return tanh(x[0]); }, snug::tanh);

  const auto plain = [&](const char* op, const Formula& formula) {
    table.add(op, [=](const Call& call) { return activation(call, formula); });
  };
  plain("hardsigmoid", [](X x) { return between(x[0] + 3, 0, 6) / 6; });
  plain("hardswish", [](X x) { return x[0] * between(x[0] + 3, 0, 6) / 6; });
  plain("mish", [](X x) { return x[0] * tanh(soft_plus(x[0])); });
  plain("log_sigmoid log_sigmoid_forward", [](X x) { return -soft_plus(-x[0]); });

  table.add("relu6 hardtanh", hard_tanh);
  table.add("gelu", gelu_of);
  table.add("elu selu celu", exponential_unit);
  table.add("prelu _prelu_kernel", parametric_relu);
  table.add("glu", gated_linear_unit);
  table.add("leaky_relu", [](const Call& call) {
    return activation(call, [&](X x) { return where(x[0] > 0, x[0], x[0] * call.real("negative_slope", 0.01)); });
  });
  table.add("softplus", [](const Call& call) {
    const double beta = call.real("beta", 1);
    return activation(call, [&](X x) {
      return where(x[0] * beta > call.real("threshold", 20), x[0], soft_plus(x[0] * beta) / beta);
    });
  });
  table.add("threshold", [](const Call& call) {
    return activation(call, [&](X x) { return where(x[0] <= call.real("threshold", 0), call.real("value", 0), x[0]); });
  });
  table.add("softmax _softmax", [](const Call& call) { return softmax(call[0], call.axis()); });
  table.add("log_softmax _log_softmax", [](const Call& call) { return softmax(call[0], call.axis(), true); });
}

}  // namespace snug::pt2
