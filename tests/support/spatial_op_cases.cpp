#include "tests/support/op_cases.h"

namespace snug::testing {
namespace {

template <typename Options>
auto layer(Value (*op)(const Scope&, Value, const Options&), const std::type_identity_t<Options>& options) {
  return [=](const Scope& s, const Values& x) { return op(s / "conv", x[0], options); };
}

template <typename Options>
auto plain(Value (*op)(Value, const Options&), const std::type_identity_t<Options>& options) {
  return [=](const Scope&, const Values& x) { return op(x[0], options); };
}

template <typename Options>
auto declared(Value (*op)(Value, Value, Value, const Options&), const Shape& weight,
              const std::type_identity_t<Options>& options) {
  return [=](const Scope& s, const Values& x) {
    const Value bias = options.bias ? s.parameter("conv.bias", {weight[0]}, Init::normal(1)) : Value{};
    return op(x[0], s.parameter("conv.weight", weight, Init::normal(0.3F)) * 2, bias, options);
  };
}

// The scope's name gets the weights moved off 1 and 0.
Value batch_normed(const Scope& s, const Values& x) { return batch_norm(s / "bn", x[0]); }

auto group_normed(int64_t groups) {
  return [=](const Scope& s, const Values& x) { return group_norm(s / "bn", x[0], {.groups = groups}); };
}

Value entropy_by_position(const Scope& s, const Values& x) {
  const Shape shape = x[0].shape();
  return cross_entropy(x[0], s.input("labels", {shape.begin() + 2, shape.end()}, DType::i64));
}

// A widening 1x1x1 convolution may be folded into its norm, and one that spans planes may not.
auto volume_block(Size3 kernel) {
  return [=](const Scope& s, const Values& x) {
    const Value y = relu(batch_norm(s / "bn", conv3d(s / "wide", x[0], {.channels = 8, .kernel = kernel})));
    return conv3d(s / "conv", y, {.channels = 8, .kernel = 3, .padding = 1, .groups = 8});
  };
}

Value joined_volumes(const Scope& s, const Values& x) {
  return conv3d(s / "conv", concat(x), {.channels = 2, .kernel = 3, .padding = 1});
}

}  // namespace

std::vector<OpCase> spatial_op_cases() {
  constexpr auto kNearest = Interpolation::nearest;
  return {
      {"conv1d", {{3, 17}}, layer(conv1d, {.channels = 8, .kernel = 5, .stride = 2, .padding = 3, .bias = true})},
      {"conv1d_dilated", {{8, 14}}, layer(conv1d, {.channels = 6, .kernel = 3, .dilation = 4, .groups = 2})},
      {"conv1d_depthwise", {{6, 40}}, layer(conv1d, {.channels = 6, .kernel = 37, .padding = 18, .groups = 6})},
      {"conv2d_multiplier",
       {{3, 9, 8}},
       layer(conv2d, {.channels = 6, .kernel = 3, .stride = {3, 2}, .padding = 2, .dilation = 2, .groups = 3})},
      {"conv2d_many_channels", {{35, 9, 10}}, layer(conv2d, {.channels = 70, .kernel = 2, .padding = 1, .groups = 35})},
      {"conv2d_bundled",
       {{72, 6, 5}},
       layer(conv2d, {.channels = 72, .kernel = 3, .stride = 2, .groups = 3}),
       3,
       false,
       true},
      {"conv3d", {{8, 4, 5, 3}}, layer(conv3d, {.channels = 8, .kernel = 3, .padding = 1, .bias = true})},
      {"conv3d_odd", {{6, 7, 4, 6}}, layer(conv3d, {4, {3, 1, 2}, {2, 1, 3}, {2, 0, 1}, {2, 1, 1}, 2})},
      {"conv3d_stem", {{1, 7, 6, 5}}, layer(conv3d, {.channels = 8, .kernel = 3, .stride = 2, .padding = 1})},
      {"conv3d_1x1x1", {{5, 2, 3, 4}}, layer(conv3d, {.channels = 3})},
      {"conv3d_depthwise",
       {{4, 6, 5, 4}},
       layer(conv3d, {.channels = 4, .kernel = 3, .stride = 2, .padding = 1, .groups = 4})},
      {"conv3d_large", {{16, 9, 10, 11}}, layer(conv3d, {.channels = 24, .kernel = 3, .padding = 1}), 3, false, true},
      {"conv3d_block", {{3, 3, 2, 4}}, volume_block(1)},
      {"conv3d_block_deep", {{3, 4, 2, 3}}, volume_block({2, 1, 1})},
      {"conv3d_joined", {{8, 3, 2, 3}, {5, 3, 2, 3}}, joined_volumes},
      {"conv1d_declared", {{4, 9}}, declared(conv1d, {5, 4, 3}, {.padding = 1})},
      {"conv2d_declared", {{4, 5, 6}}, declared(conv2d, {6, 2, 3, 2}, {.stride = 2, .groups = 2, .bias = true})},
      {"conv3d_declared", {{2, 3, 4, 3}}, declared(conv3d, {3, 2, 2, 3, 1}, {.bias = true})},
      {"conv_transpose1d",
       {{5, 6}},
       layer(conv_transpose1d,
             {.channels = 3, .kernel = 8, .stride = 4, .padding = 2, .output_padding = 1, .bias = true})},
      {"conv_transpose3d",
       {{8, 2, 3, 2}},
       layer(conv_transpose3d, {.channels = 8, .kernel = 2, .stride = 2, .bias = true})},
      {"conv_transpose3d_odd",
       {{4, 3, 2, 3}},
       layer(conv_transpose3d, {6, {3, 2, 1}, {3, 1, 2}, {1, 0, 0}, {2, 0, 1}, 1, 2})},
      {"max_pool1d", {{5, 11}}, plain(max_pool1d, {.kernel = 3, .stride = 2, .padding = 1})},
      {"max_pool1d_long", {{2, 700}}, plain(max_pool1d, {.kernel = 600, .stride = 90, .padding = 200})},
      {"max_pool1d_whole", {{3, 514}}, plain(max_pool1d, {.kernel = 514})},
      {"avg_pool1d", {{8, 10}}, plain(avg_pool1d, {.kernel = 4, .stride = 3, .padding = 2})},
      {"max_pool3d", {{2, 3, 4, 3}}, plain(max_pool3d, {.kernel = 3, .stride = 2, .padding = 1})},
      {"max_pool3d_planes", {{2, 2, 4, 2}}, plain(max_pool3d, {.kernel = {1, 2, 2}})},
      {"avg_pool3d", {{4, 5, 6, 4}}, plain(avg_pool3d, {{3, 2, 2}, {1, 2, 3}, {1, 0, 1}})},
      {"global_avg_pool1d", {{6, 7}}, [](const Scope&, const Values& x) { return global_avg_pool1d(x[0]); }},
      {"global_avg_pool3d", {{5, 2, 3, 4}}, [](const Scope&, const Values& x) { return global_avg_pool3d(x[0]); }},
      {"batch_norm1d", {{5, 7}}, batch_normed},
      {"batch_norm3d", {{8, 2, 3, 4}}, batch_normed},
      {"group_norm1d", {{6, 9}}, group_normed(2)},
      {"instance_norm3d", {{4, 3, 2, 5}}, group_normed(4)},
      {"resize1d", {{3, 7}}, plain(resize1d, {.size = 18})},
      {"resize1d_nearest", {{8, 9}}, plain(resize1d, {4, kNearest})},
      {"resize3d", {{3, 2, 5, 3}}, plain(resize3d, {.size = {5, 3, 6}})},
      {"resize3d_corners", {{8, 3, 2, 4}}, plain(resize3d, {{4, 5, 4}, Interpolation::trilinear, true})},
      {"resize3d_nearest", {{2, 2, 3, 2}}, plain(resize3d, {{4, 7, 5}, kNearest})},
      {"cross_entropy1d", {{5, 7}}, entropy_by_position},
      {"cross_entropy3d", {{4, 2, 3, 5}}, entropy_by_position},
  };
}

}  // namespace snug::testing
