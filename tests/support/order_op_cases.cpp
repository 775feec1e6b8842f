// The cases of orders in memory, and of what the fuser joins.

#include "tests/support/op_cases.h"

namespace snug::testing {
namespace {

Value channels_last(Value x) { return permute(x, {0, 2, 3, 1}); }

Value next_block(const Scope& s, const Values& x) {
  const int64_t channels = x[0].shape()[1];
  Value y = layer_norm(s / "norm", channels_last(x[0]));
  y = linear(s / "down", gelu_tanh(linear(s / "up", y, {.features = 2 * channels})), {.features = channels});
  return x[0] + s.parameter("p", {channels, 1, 1}, Init::normal(1)) * permute(y, {0, 3, 1, 2});
}

Value shifted_windows(const Scope& /*s*/, const Values& x) {
  const Shape shape = x[0].shape();
  const Value tiles = reshape(roll(roll(x[0], -1, 1), 3, 2), {-1, shape[1] / 2, 2, shape[2] / 2, 2, shape[3]});
  const Value windows = reshape(permute(tiles, {0, 1, 3, 2, 4, 5}), {-1, shape[1] * shape[2] / 4, 4, shape[3]});
  return matmul(softmax(matmul(windows, transpose(windows, 2, 3)) / 8, -1), windows);
}

Value squeeze_and_excite(const Scope& s, const Values& x) {
  const Value y = silu(batch_norm(s / "bn", x[0]));
  return y * sigmoid(conv2d(s / "gate", global_avg_pool2d(y), {.channels = y.shape()[1], .bias = true}));
}

Value dense_block(const Scope& s, const Values& x) {
  Values features = x;
  for (int i = 0; i < 3; ++i)
    features.push_back(conv2d(s / i, tanh(batch_norm(s / i / "bn", concat(features))), {.channels = 8}));
  return concat(features);
}

Value written_gelu(const Scope& s, const Values& x) {
  const Value y = linear(s / "up", x[0], {.features = 16});
  return linear(s / "down", 0.5 * y * (1 + tanh(0.7978845608 * (y + 0.044715 * pow(y, 3)))), {.features = 8});
}

Value scaled_residual(const Scope& s, const Values& x) {
  const Value y = x[0] + 0.5 * conv2d(s / "first", x[0], {.channels = x[0].shape()[1]});
  return conv2d(s / "second", batch_norm(s / "bn", y) * sigmoid(y), {.channels = 4});
}

Value odd_vocabulary(const Scope& s, const Values& x) {
  const Value logits = transpose(linear(s / "head", x[0], {.features = 4099}), 1, 2);
  return x[0] * cross_entropy(logits, s.input("labels", {x[0].shape()[1]}, DType::i64));
}

Value own_op(const Scope& /*s*/, const Values& x) {
  const ElementwiseOp op{"own", [](const Scalars& a) {
                           return where(a[0] > 0, log1p(a[0]), erf(a[0])) * cos(a[1]) / sqrt(a[2] + a[1] * a[1]);
                         }};
  return op({x[0], x[1], 2});
}

Value many_parts(const Scope& /*s*/, const Values& x) {
  Values parts;
  for (int64_t i = 70; i-- > 0;) parts.push_back(slice(x[0], 1, i, i + 1));
  return concat(parts);
}

}  // namespace

std::vector<OpCase> order_op_cases() {
  const auto of = [](Value (*function)(Value)) {
    return [=](const Scope&, const Values& x) { return function(x[0]); };
  };
  const auto products = [](const Scope&, const Values& x) {
    return matmul(matmul(x[0], transpose(x[1], 2, 3)) / 8, x[1]);
  };
  return {
      {"rsqrt", {{19}}, of([](Value x) { return rsqrt(x * x + 0.5); })},
      {"sin_cos", {{19}}, of([](Value x) { return sin(3 * x) + 2 * cos(x); })},
      {"gelu_tanh", {{19}}, of(gelu_tanh)},
      {"own_elementwise", {{3, 8}, {1, 8}}, own_op},
      {"roll", {{5, 3, 4}}, of([](Value x) { return roll(roll(x, 7, 1), -1, -1); })},
      {"permute", {{2, 3, 4, 5}}, of([](Value x) {
         return permute(x, {0, 3, 1, -1, 2});
       })},
      {"many_parts", {{70, 2}}, many_parts},
      {"next_block", {{8, 3, 5}}, next_block},
      {"shifted_windows", {{4, 6, 8}}, shifted_windows},
      {"squeeze_and_excite", {{8, 6, 7}}, squeeze_and_excite},
      {"dense_block", {{8, 3, 4}}, dense_block},
      {"written_gelu", {{5, 8}}, written_gelu},
      {"scaled_residual", {{8, 3, 4}}, scaled_residual},
      {"flatten_large", {{72, 9, 11}}, of(flatten), 3, false, true},
      {"squeeze_and_excite_large", {{40, 45, 47}}, squeeze_and_excite, 3, false, true},
      {"odd_products_large", {{96, 49, 36}, {96, 49, 36}}, products, 6, false, true},
      {"odd_channels_large",
       {{35, 90, 91}},
       [](const Scope& s, const Values& x) { return conv2d(s / "mix", x[0], {.channels = 67}); },
       4,
       false,
       true},
      {"odd_vocabulary_large", {{60, 100}}, odd_vocabulary, 4, false, true},
  };
}

}  // namespace snug::testing
