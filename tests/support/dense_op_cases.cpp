#include "tests/support/op_cases.h"

namespace snug::testing {
namespace {

auto resized(const ResizeOptions& options) {
  return [=](const Scope&, const Values& x) { return resize(x[0], options); };
}

auto padded(const PadOptions& options) {
  return [=](const Scope&, const Values& x) { return pad(x[0], options); };
}

auto joined(int axis) {
  return [=](const Scope&, const Values& x) { return concat(x, axis); };
}

auto transposed(const ConvTranspose2dOptions& options) {
  return [=](const Scope& s, const Values& x) { return conv_transpose2d(s / "conv", x[0], options); };
}

// The scope's name gets the weights moved off 1 and 0.
auto grouped(int64_t groups) {
  return [=](const Scope& s, const Values& x) { return group_norm(s / "bn", x[0], {.groups = groups}); };
}

// A 1x1 transposed convolution looks like the products that the fold and its gate take, and is neither.
Value transposed_between_norms(const Scope& s, const Values& x) {
  const Value y = relu(batch_norm(s / "a.bn", conv2d(s / "a.conv", x[0], {.channels = 6})) + x[1]);
  return batch_norm(s / "b.bn", conv_transpose2d(s / "b.conv", y, {.channels = 2}));
}

Value pixel_entropy(const Scope& s, const Values& x) {
  return cross_entropy(x[0], s.input("labels", {x[0].shape()[2], x[0].shape()[3]}, DType::i64));
}

// The input's two gradients meet in the pooling's.
auto skipped(Value (*pool)(Value, const PoolOptions&)) {
  return [=](const Scope&, const Values& x) { return x[0] * resize(pool(x[0], {}), {.size = {5, 4}}); };
}

// Convolves the last input joined with the others, which are resized to it.
auto fused(const Conv2dOptions& options, Interpolation mode = Interpolation::bilinear) {
  return [=](const Scope& s, Values x) {
    const Size2 size{x.back().shape()[2], x.back().shape()[3]};
    for (Value& part : x) part = resize(part, {size, mode});
    return conv2d(s / "conv", concat(x), options);
  };
}

Value fused_twice(const Scope& s, const Values& x) {
  const Value inner = concat({resize(x[0], {.size = 4}), x[1]});
  return conv2d(s / "conv", resize(inner, {.size = {7, 9}, .align_corners = true}), {.channels = 3});
}

}  // namespace

std::vector<OpCase> dense_op_cases() {
  constexpr auto kNearest = Interpolation::nearest;
  return {
      {"resize", {{8, 3, 4}}, resized({.size = {6, 8}})},
      {"resize_odd", {{3, 3, 7}}, resized({.size = {17, 5}})},
      {"resize_down", {{8, 11, 9}}, resized({.size = {3, 2}})},
      {"resize_point", {{5, 1, 1}}, resized({.size = {4, 3}})},
      {"resize_corners", {{9, 4, 5}}, resized({.size = {9, 3}, .align_corners = true})},
      {"resize_corners_line", {{8, 4, 1}}, resized({.size = {1, 3}, .align_corners = true})},
      {"resize_nearest", {{8, 3, 2}}, resized({{6, 7}, kNearest})},
      {"resize_nearest_down", {{3, 10, 7}}, resized({{4, 3}, kNearest})},
      {"resize_large", {{72, 3, 5}}, resized({.size = {131, 67}}), 3, false, true},
      {"resize_large_wide", {{264, 51, 53}}, resized({.size = {70, 61}}), 3, false, true},
      {"resize_large_nearest", {{21, 37, 19}}, resized({{50, 43}, kNearest}), 3, false, true},
      {"pad", {{8, 3, 4}}, padded({.left = 1, .right = 2, .bottom = 3, .value = 1.5F})},
      {"pad_crop", {{3, 5, 6}}, padded({.left = -2, .right = 1, .top = 1, .bottom = -3})},
      {"pad_replicate", {{8, 3, 2}}, padded({3, 1, 4, -1, Border::replicate})},
      {"pad_reflect", {{5, 4, 5}}, padded({4, 3, 1, 3, Border::reflect})},
      {"pad_large", {{261, 51, 53}}, padded({7, 2, -3, 9, Border::reflect}), 3, false, true},
      {"concat", {{8, 3, 2}, {16, 3, 2}}, joined(1)},
      {"concat_odd", {{3, 2, 3}, {1, 2, 3}, {6, 2, 3}}, joined(1)},
      {"concat_rows", {{4, 2, 3}, {4, 5, 3}}, joined(2)},
      {"concat_columns", {{3, 2, 1}, {3, 2, 4}}, joined(-1)},
      {"concat_sequences", {{2, 5}, {3, 5}}, joined(1)},
      {"concat_large", {{40, 37, 41}, {8, 37, 41}}, joined(1), 3, false, true},
      {"conv_transpose", {{16, 3, 4}}, transposed({.channels = 8, .kernel = 2, .stride = 2, .bias = true})},
      {"conv_transpose_odd",
       {{5, 4, 3}},
       transposed({.channels = 3, .kernel = 3, .stride = 2, .padding = 1, .output_padding = {1, 0}})},
      {"conv_transpose_groups",
       {{4, 3, 3}},
       transposed({.channels = 6, .kernel = {2, 3}, .stride = {3, 1}, .dilation = 2, .groups = 2, .bias = true})},
      {"conv_transpose_1x1", {{3, 3, 2}, {6, 3, 2}}, transposed_between_norms},
      {"conv_transpose_large",
       {{16, 23, 21}},
       transposed({.channels = 72, .kernel = 2, .stride = 2, .bias = true}),
       3,
       false,
       true},
      {"group_norm", {{16, 3, 4}}, grouped(2)},
      {"group_norm_odd", {{15, 3, 3}}, grouped(5)},
      {"group_norm_instance", {{8, 4, 3}}, grouped(8)},
      {"group_norm_rows", {{12}}, grouped(2)},
      {"group_norm_large", {{264, 37, 29}}, grouped(22), 3, false, true},
      {"group_norm_large_layer", {{1100, 9, 11}}, grouped(1), 3, false, true},
      {"cross_entropy_large_image", {{21, 19, 23}}, pixel_entropy, 3, false, true},
      {"skip_max_pool", {{8, 5, 4}}, skipped(max_pool2d)},
      {"skip_avg_pool", {{3, 5, 4}}, skipped(avg_pool2d)},
      {"hoist", {{16, 2, 3}, {24, 3, 2}, {8, 6, 7}}, fused({.channels = 8, .bias = true})},
      {"hoist_nearest", {{5, 2, 2}, {3, 5, 4}}, fused({.channels = 7}, kNearest)},
      {"hoist_3x3", {{16, 2, 3}, {8, 5, 6}}, fused({.channels = 3, .kernel = 3, .stride = 2, .padding = 1})},
      {"hoist_nested", {{6, 2, 2}, {5, 4, 4}}, fused_twice},
  };
}

}  // namespace snug::testing
