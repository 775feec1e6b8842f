#include "tests/support/op_cases.h"

#include <algorithm>

namespace snug::testing {
namespace {

auto conv(const Conv2dOptions& options) {
  return [options](const Scope& s, const Values& x) { return conv2d(s / "conv", x[0], options); };
}

auto dense(const LinearOptions& options) {
  return [options](const Scope& s, const Values& x) { return linear(s / "fc", x[0], options); };
}

auto pool(Value (*function)(Value, const PoolOptions&), const PoolOptions& options) {
  return [=](const Scope&, const Values& x) { return function(x[0], options); };
}

auto reduction(Value (*function)(Value, const std::vector<int>&, bool), const std::vector<int>& axes) {
  return [=](const Scope&, const Values& x) { return function(x[0], axes, false); };
}

auto unary(Value (*function)(Value)) {
  return [=](const Scope&, const Values& x) { return function(x[0]); };
}

auto binary(Value (*function)(Operand, Operand)) {
  return [=](const Scope&, const Values& x) { return function(x[0], x[1]); };
}

auto with_parameter(Value (*function)(Operand, Operand), const Shape& shape) {
  return [=](const Scope& s, const Values& x) { return function(x[0], s.parameter("p", shape, Init::normal(1))); };
}

auto entropy(const Shape& labels, float smoothing = 0, bool weighted = false) {
  return [=](const Scope& s, const Values& x) {
    CrossEntropyOptions options{.label_smoothing = smoothing};
    for (int i = 0; weighted && i < x[0].shape()[1]; ++i) options.class_weights.push_back(static_cast<float>(i % 4));
    return cross_entropy(x[0], s.input("labels", labels, DType::i64), options);
  };
}

Value norm(const Scope& s, const Values& x) { return batch_norm(s / "bn", x[0]); }
Value norm_relu(const Scope& s, const Values& x) { return relu(norm(s, x)); }
Value norm_add(const Scope& s, const Values& x) { return norm(s, x) + x[1]; }
Value norm_add_relu(const Scope& s, const Values& x) { return relu(norm_add(s, x)); }

// The block's output has two readers, so two gradients meet at it.
Value norm_fan_out(const Scope& s, const Values& x) {
  const Value y = norm_add_relu(s, x);
  return y * x[1] + y;
}

auto norm_pool(const PoolOptions& options) {
  return [=](const Scope& s, const Values& x) { return max_pool2d(norm_relu(s, x), options); };
}

auto conv_norm(const Conv2dOptions& options) {
  return [=](const Scope& s, const Values& x) { return batch_norm(s / "bn", conv2d(s / "conv", x[0], options)); };
}

Value widen(const Scope& s, Value x, int64_t channels, int stride = 1) {
  return batch_norm(s / "bn", conv2d(s / "conv", x, {.channels = channels, .stride = stride}));
}

auto fold(int64_t channels, int stride) {
  return [=](const Scope& s, const Values& x) { return widen(s, x[0], channels, stride); };
}

Value fold_relu(const Scope& s, const Values& x) {
  return relu(widen(s, norm_relu(s / "first", x), 3 * x[0].shape()[1]));
}

// Two residual blocks, the second with a strided shortcut or none, so that each way of fusing their gradients occurs.
auto fold_blocks(int stride) {
  return [=](const Scope& s, const Values& x) {
    const int64_t narrow = x[0].shape()[1];
    const int64_t wide = x[1].shape()[1];
    const Value y = relu(widen(s / "a", x[0], wide) + x[1]);
    const Value inner = conv2d(s / "narrow", y, {.channels = narrow});
    if (stride == 1) return relu(widen(s / "b", inner, wide) + y);
    return relu(widen(s / "b", inner, 2 * wide, stride) + widen(s / "shortcut", y, 2 * wide, stride));
  };
}

// ReLU6 behind a batch norm whose channels are spread over its whole range.
Value norm_relu6(const Scope& s, Value x, Value residual = {}) {
  s.parameter("bn.weight", {x.shape()[1]}, Init::constant(2));
  s.parameter("bn.bias", {x.shape()[1]}, Init::constant(3));
  const Value y = batch_norm(s / "bn", x);
  return relu6(residual ? y + residual : y);
}

auto depthwise(int kernel, int stride, Size2 padding) {
  return [=](const Scope& s, const Values& x) {
    const int64_t channels = x[0].shape()[1];
    return conv2d(s / "conv", x[0],
                  {.channels = channels, .kernel = kernel, .stride = stride, .padding = padding, .groups = channels});
  };
}

// A fold with ReLU6 on both sides, whose gate takes in the depthwise convolution's gradient.
auto fold_depthwise(int64_t wide, int kernel, int stride) {
  return [=](const Scope& s, const Values& x) {
    const Value y = norm_relu6(s / "wide", conv2d(s / "wide" / "conv", norm_relu6(s, x[0]), {.channels = wide}));
    return depthwise(kernel, stride, kernel / 2)(s, {y});
  };
}

Value separable(const Scope& s, const Values& x) {
  return depthwise_separable_conv2d(s, x[0], {.channels = 5, .kernel = 3, .stride = 2, .padding = 1, .bias = true});
}

Value shared_weights(const Scope& s, const Values& x) {
  const Conv2dOptions same{.channels = x[0].shape()[1], .kernel = 3, .padding = 1};
  return conv2d(s / "conv", conv2d(s / "conv", x[0], same), same);
}

std::vector<OpCase> with_other_cases(std::vector<OpCase> cases) {
  std::ranges::move(sequence_op_cases(), std::back_inserter(cases));
  std::ranges::move(attention_op_cases(), std::back_inserter(cases));
  std::ranges::move(spatial_op_cases(), std::back_inserter(cases));
  std::ranges::move(dense_op_cases(), std::back_inserter(cases));
  std::ranges::move(math_op_cases(), std::back_inserter(cases));
  std::ranges::move(order_op_cases(), std::back_inserter(cases));
  return cases;
}

}  // namespace

const std::vector<OpCase>& op_cases() {
  static const std::vector<OpCase> cases = with_other_cases({
      {"conv_1x1", {{16, 5, 4}}, conv({.channels = 24})},
      {"conv_1x1_odd", {{5, 3, 3}}, conv({.channels = 7, .bias = true})},
      {"conv_1x1_strided", {{8, 7, 6}}, conv({.channels = 16, .stride = 2})},
      {"conv_3x3", {{8, 6, 5}}, conv({.channels = 8, .kernel = 3, .padding = 1})},
      {"conv_3x3_strided_odd",
       {{9, 7, 8}},
       conv({.channels = 5, .kernel = 3, .stride = 2, .padding = 1, .bias = true})},
      {"conv_stem", {{3, 13, 10}}, conv({.channels = 8, .kernel = 7, .stride = 2, .padding = 3})},
      {"conv_patches", {{3, 9, 9}}, conv({.channels = 8, .kernel = 4, .stride = 4})},
      {"conv_dilated", {{4, 11, 9}}, conv({.channels = 6, .kernel = 3, .stride = {2, 3}, .padding = 2, .dilation = 2})},
      {"conv_oblong", {{2, 6, 7}}, conv({.channels = 3, .kernel = {1, 4}, .stride = {1, 2}, .padding = {0, 2}})},
      {"conv_groups", {{6, 5, 5}}, conv({.channels = 9, .kernel = 3, .padding = 1, .groups = 3, .bias = true})},
      {"conv_depthwise", {{8, 6, 6}}, conv({.channels = 8, .kernel = 3, .stride = 2, .padding = 1, .groups = 8})},
      {"conv_depthwise_odd", {{5, 7, 6}}, depthwise(3, 1, 1)},
      {"conv_depthwise_5x5", {{12, 7, 9}}, depthwise(5, 1, {2, 1})},
      {"conv_depthwise_7x7", {{8, 9, 8}}, depthwise(7, 2, 3)},
      {"conv_separable", {{8, 7, 6}}, separable},
      {"conv_shared", {{4, 4, 4}}, shared_weights},
      {"conv_large", {{40, 23, 19}}, conv({.channels = 280, .kernel = 3, .padding = 1, .bias = true}), 5, false, true},
      {"linear", {{16}}, dense({.features = 8})},
      {"linear_odd", {{5, 13}}, dense({.features = 3, .bias = false})},
      {"norm", {{8, 3, 4}}, norm},
      {"norm_rows", {{5}}, norm, 7},
      {"norm_relu", {{11, 3, 3}}, norm_relu},
      {"norm_add", {{8, 2, 3}, {8, 2, 3}}, norm_add},
      {"norm_add_relu", {{13, 2, 3}, {13, 2, 3}}, norm_add_relu},
      {"norm_fan_out", {{16, 2, 2}, {16, 2, 2}}, norm_fan_out},
      {"norm_relu6", {{11, 3, 3}}, [](const Scope& s, const Values& x) { return norm_relu6(s, x[0]); }},
      {"norm_add_relu6",
       {{8, 2, 3}, {8, 2, 3}},
       [](const Scope& s, const Values& x) { return norm_relu6(s, x[0], x[1]); }},
      {"norm_relu6_pool",
       {{8, 5, 6}},
       [](const Scope& s, const Values& x) { return max_pool2d(norm_relu6(s, x[0]), {.kernel = 2}); }},
      {"norm_frozen_relu", {{6, 3, 3}}, norm_relu, 3, true},
      {"norm_frozen_fan_out", {{8, 2, 3}, {8, 2, 3}}, norm_fan_out, 3, true},
      {"norm_large_relu", {{24, 97, 101}}, norm_relu, 5, false, true},
      {"norm_large_fan_out", {{520, 9, 11}, {520, 9, 11}}, norm_fan_out, 5, false, true},
      {"norm_large_odd", {{1031, 5, 3}, {1031, 5, 3}}, norm_add_relu, 5, false, true},
      {"conv_norm_odd", {{9, 5, 4}}, conv_norm({.channels = 5, .kernel = 3, .padding = 1})},
      {"conv_norm_large",
       {{64, 29, 27}},
       conv_norm({.channels = 320, .kernel = 3, .stride = 2, .padding = 1}),
       9,
       false,
       true},
      {"norm_pool", {{8, 7, 6}}, norm_pool({.kernel = 3, .stride = 2, .padding = 1})},
      {"norm_pool_odd", {{5, 7, 9}}, norm_pool({.kernel = 2, .stride = {2, 3}})},
      {"norm_pool_apart", {{8, 11, 13}}, norm_pool({.kernel = 3, .stride = {3, 5}, .padding = 1})},
      {"norm_pool_frozen", {{8, 5, 5}}, norm_pool({.kernel = {2, 3}, .stride = {1, 2}, .padding = 1}), 3, true},
      {"norm_pool_large", {{64, 45, 38}}, norm_pool({.kernel = 3, .stride = 2, .padding = 1}), 5, false, true},
      {"fold", {{8, 4, 3}}, fold(24, 1)},
      {"fold_strided_odd", {{3, 5, 6}}, fold(7, 2)},
      {"fold_relu", {{3, 3, 3}}, fold_relu},
      {"fold_blocks", {{3, 3, 2}, {9, 3, 2}}, fold_blocks(1)},
      {"fold_blocks_strided", {{2, 5, 4}, {5, 5, 4}}, fold_blocks(2)},
      {"fold_depthwise", {{3, 5, 3}}, fold_depthwise(12, 3, 1)},
      {"fold_depthwise_strided", {{3, 4, 5}}, fold_depthwise(4, 5, 2)},
      {"fold_large_depthwise", {{24, 29, 31}}, fold_depthwise(144, 3, 1), 5, false, true},
      {"fold_large_depthwise_strided", {{16, 18, 21}}, fold_depthwise(96, 3, 2), 5, false, true},
      {"fold_large_depthwise_5x5", {{104, 9, 7}}, fold_depthwise(328, 5, 1), 5, false, true},
      {"fold_large_narrow_blocks", {{40, 13, 11}, {64, 13, 11}}, fold_blocks(1), 5, false, true},
      {"fold_large_ragged_blocks", {{72, 13, 11}, {200, 13, 11}}, fold_blocks(1), 5, false, true},
      {"fold_large_relu", {{64, 13, 11}}, fold_relu, 5, false, true},
      {"fold_large_blocks", {{64, 71, 67}, {256, 71, 67}}, fold_blocks(1), 4, false, true},
      {"fold_large_strided", {{128, 13, 14}, {192, 13, 14}}, fold_blocks(2), 5, false, true},
      {"fold_large_deep", {{256, 21, 23}, {1024, 21, 23}}, fold_blocks(1), 10, false, true},
      {"max_pool", {{8, 7, 6}}, pool(max_pool2d, {.kernel = 3, .stride = 2, .padding = 1})},
      {"max_pool_odd", {{3, 5, 7}}, pool(max_pool2d, {.kernel = {2, 3}})},
      {"max_pool_wide", {{2, 18, 19}}, pool(max_pool2d, {.kernel = 17, .stride = 1})},
      {"avg_pool", {{8, 6, 6}}, pool(avg_pool2d, {.kernel = 3, .stride = 2, .padding = 1})},
      {"avg_pool_odd", {{5, 7, 5}}, pool(avg_pool2d, {.kernel = 2, .stride = 3})},
      {"global_avg_pool", {{72, 3, 5}}, unary(global_avg_pool2d)},
      {"relu", {{37}}, unary(relu)},
      {"relu6", {{37}}, [](const Scope&, const Values& x) { return relu6(x[0] * 5); }},
      {"flatten", {{3, 4, 5}}, unary(flatten)},
      {"dropout", {{5, 3, 3}}, [](const Scope& s, const Values& x) { return dropout(s / "drop", x[0], 0.3F); }},
      {"cast", {{19}}, [](const Scope&, const Values& x) { return cast(cast(x[0], DType::f16), DType::f32); }},
      {"add", {{3, 5, 3}, {3, 5, 3}}, binary(add)},
      {"add_broadcast", {{4, 1, 3}, {1, 5, 1}}, binary(add)},
      {"add_parameter", {{3, 4, 5}}, with_parameter(add, {3, 4, 5})},
      {"multiply", {{21}, {21}}, binary(multiply)},
      {"multiply_gate", {{6, 3, 4}, {6, 1, 1}}, binary(multiply)},
      {"multiply_rows", {{3, 4, 5}}, with_parameter(multiply, {4, 1})},
      {"multiply_scalar", {{9}}, with_parameter(multiply, {})},
      {"sum", {{3, 4, 5}}, reduction(sum, {})},
      {"sum_axes", {{3, 4, 5}}, reduction(sum, {1, 2})},
      {"mean", {{7}}, reduction(mean, {})},
      {"mean_axes", {{3, 4, 5}}, reduction(mean, {0, -1})},
      {"mean_large", {{3, 90, 70}}, reduction(mean, {0, 2, 3}), 5, false, true},
      {"cross_entropy", {{10}}, entropy({}), 6},
      {"cross_entropy_pixels", {{5, 3, 4}}, entropy({3, 4})},
      {"cross_entropy_smooth", {{10}}, entropy({}, 0.1F), 6},
      {"cross_entropy_weighted", {{5, 3, 4}}, entropy({3, 4}, 0, true)},
      {"cross_entropy_smooth_weighted", {{37}}, entropy({}, 0.2F, true), 6},
      {"cross_entropy_large", {{2500}}, entropy({}), 9, false, true},
      {"cross_entropy_large_vocabulary", {{41000}}, entropy({}), 3, false, true},
  });
  return cases;
}

}  // namespace snug::testing
