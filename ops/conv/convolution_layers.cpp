#include <algorithm>
#include <cmath>

#include "snug/ops/conv/convolution.h"
#include "snug/ops/conv/spatial.h"
#include "snug/ops/dense.h"
#include "snug/ops/reduce/batch_sums.h"

// The functions that users call, for one, two and three sides.
namespace snug {
namespace {

using Pass = Convolution::Pass;

// Runs in the plan's precision, on a cast of the FP32 master weights.
Value convolve(const std::string& scope, Value x, Value weight, Pass pass, ConvShape shape) {
  const bool forward = pass == Pass::forward;
  // Planes that do not mix, of rows that do not mix, are one tall image, which every rewrite knows.
  if (shape.z.pointwise() && shape.y.pointwise()) {
    shape.y.input = shape.y.output = shape.y.input * shape.z.input;
    shape.z = {};
  }
  const Convolution op(pass, shape, forward ? shape.output_shape() : shape.input_shape());
  const DType precision = Graph::of(x).settings.precision;
  return emit(op, {cast(as_image(whole(x, "conv2d")), precision), cast(as_image(weight), precision)}, scope);
}

Value add_bias(Value y, Value bias) { return bias ? y + reshape(bias, {y.shape()[1], 1, 1}) : y; }

Init fan_in_uniform(int64_t fan_in) { return Init::uniform(1 / std::sqrt(static_cast<float>(fan_in))); }

void check_channels(Value x, int64_t channels, int64_t groups) {
  if (channels < 1) reject("needs at least 1 output channel, not {}", channels);
  if (groups < 1 || x.shape()[1] % groups != 0 || channels % groups != 0) {
    reject("{} groups do not divide the channels of {} and the {} outputs", groups, to_string(x.shape()), channels);
  }
}

template <typename Options>
ConvShape slide_over(const Shape& input, int64_t output_channels, const Options& options) {
  const auto [z, y, x] = slide_axes(input, lifted(options.kernel, 1), lifted(options.stride, 1),
                                    lifted(options.padding, 0), lifted(options.dilation, 1));
  return {{input[0], y, x}, input[1], output_channels, options.groups, z};
}

Shape filters_of(const ConvShape& s, int sides) {
  return with_sides(s.output_channels, s.group_inputs(), {s.z.kernel, s.y.kernel, s.x.kernel}, sides);
}

Shape result_of(const ConvShape& s, int sides) {
  return with_sides(s.samples, s.output_channels, {s.z.output, s.y.output, s.x.output}, sides);
}

template <typename Size>
Value conv_layer(const Scope& scope, Value x, const ConvOptions<Size>& options) {
  constexpr int kSides = kSidesOf<Size>;
  const ConvShape shape = checked(scope.path(), fmt::format("conv{}d", kSides), {x}, [&] {
    expect_sides(type_of(x), kSides);
    const ConvShape slid = slide_over(x.shape(), options.channels, options);
    check_channels(x, options.channels, options.groups);
    return slid;
  });
  const float deviation = std::sqrt(2 / static_cast<float>(shape.output_channels * shape.filter_taps()));
  const Value weight = scope.parameter("weight", filters_of(shape, kSides), Init::normal(deviation));
  Value y = convolve(scope.path(), x, weight, Pass::forward, shape);
  if (options.bias) y = add_bias(y, scope.parameter("bias", {options.channels}, fan_in_uniform(shape.patch())));
  return reshape(y, result_of(shape, kSides));
}

template <typename Size>
Value conv_with(Value x, Value weight, Value bias, const ConvOptions<Size>& given) {
  constexpr int kSides = kSidesOf<Size>;
  const ConvShape shape = checked("", fmt::format("conv{}d", kSides), {x, weight}, [&] {
    expect_sides(type_of(x), kSides);
    expect_float(type_of(weight));
    const Shape filters = weight.shape();
    const auto misfit = [&](std::string_view with) {
      reject("the weight {} does not fit {}", to_string(filters), with);
    };
    if (filters.size() != kSides + 2) misfit(to_string(x.shape()));
    check_channels(x, filters[0], given.groups);
    if (filters[1] * given.groups != x.shape()[1])
      misfit(fmt::format("{} in {} groups", to_string(x.shape()), given.groups));
    if (given.channels != 0 && given.channels != filters[0]) misfit("the options' channels");
    if (given.kernel != Size(1) && lifted(given.kernel, 1) != sides_of(filters)) misfit("the options' kernel");
    if (bias && bias.shape() != Shape{filters[0]}) misfit("the bias " + to_string(bias.shape()));
    if (given.bias && !bias) reject("the options ask for a bias, but none is given");
    if (samples_of(weight) != Samples::none || (bias && samples_of(bias) != Samples::none))
      reject("the weight and the bias must not depend on the batch's samples");
    const ConvOptions<Size3> options{.kernel = sides_of(filters),
                                     .stride = lifted(given.stride, 1),
                                     .padding = lifted(given.padding, 0),
                                     .dilation = lifted(given.dilation, 1),
                                     .groups = given.groups};
    return slide_over(x.shape(), filters[0], options);
  });
  return reshape(add_bias(convolve("", x, weight, Pass::forward, shape), bias), result_of(shape, kSides));
}

// The side that a convolution with these options takes to x's. `slide_axes` checks the options themselves.
template <typename Size>
int64_t transposed_side(Value x, const ConvTransposeOptions<Size>& options, int64_t Size3::*side) {
  const auto bounded = [&](Size size, int missing) {
    return std::clamp<int64_t>(lifted(size, missing).*side, 0, 1 << 16);
  };
  const int64_t extra = lifted(options.output_padding, 0).*side;
  if (extra < 0 || (extra > 0 && extra >= bounded(options.stride, 1))) {
    reject("the output padding {} must be at least 0 and less than the stride {}", extra,
           lifted(options.stride, 1).*side);
  }
  const int64_t padding = lifted(options.padding, 0).*side;
  const int64_t result = (sides_of(x.shape()).*side - 1) * bounded(options.stride, 1) -
                         2 * bounded(options.padding, 0) +
                         (bounded(options.kernel, 1) - 1) * bounded(options.dilation, 1) + extra + 1;
  if (result < 1 && padding > 0) reject("a padding of {} leaves no output", padding);
  return result;
}

template <typename Size>
Value conv_transpose_layer(const Scope& scope, Value x, const ConvTransposeOptions<Size>& options) {
  constexpr int kSides = kSidesOf<Size>;
  Shape result;
  const ConvShape shape = checked(scope.path(), fmt::format("conv_transpose{}d", kSides), {x}, [&] {
    expect_sides(type_of(x), kSides);
    check_channels(x, options.channels, options.groups);
    const Size3 size{transposed_side(x, options, &Size3::depth), transposed_side(x, options, &Size3::height),
                     transposed_side(x, options, &Size3::width)};
    result = with_sides(x.shape()[0], options.channels, size, kSides);
    return slide_over(result, x.shape()[1], options);
  });
  const Init init = fan_in_uniform(shape.patch());
  const Value weight = scope.parameter("weight", filters_of(shape, kSides), init);
  Value y = convolve(scope.path(), x, weight, Pass::input_gradient, shape);
  if (options.bias) y = add_bias(y, scope.parameter("bias", {options.channels}, init));
  return reshape(y, result);
}

}  // namespace

Value conv1d(const Scope& scope, Value x, const Conv1dOptions& options) { return conv_layer(scope, x, options); }
Value conv2d(const Scope& scope, Value x, const Conv2dOptions& options) { return conv_layer(scope, x, options); }
Value conv3d(const Scope& scope, Value x, const Conv3dOptions& options) { return conv_layer(scope, x, options); }

Value conv1d(Value x, Value weight, Value bias, const Conv1dOptions& options) {
  return conv_with(x, weight, bias, options);
}
Value conv2d(Value x, Value weight, Value bias, const Conv2dOptions& options) {
  return conv_with(x, weight, bias, options);
}
Value conv3d(Value x, Value weight, Value bias, const Conv3dOptions& options) {
  return conv_with(x, weight, bias, options);
}

Value conv_transpose1d(const Scope& scope, Value x, const ConvTranspose1dOptions& options) {
  return conv_transpose_layer(scope, x, options);
}
Value conv_transpose2d(const Scope& scope, Value x, const ConvTranspose2dOptions& options) {
  return conv_transpose_layer(scope, x, options);
}
Value conv_transpose3d(const Scope& scope, Value x, const ConvTranspose3dOptions& options) {
  return conv_transpose_layer(scope, x, options);
}

Value depthwise_separable_conv2d(const Scope& scope, Value x, const Conv2dOptions& options) {
  Conv2dOptions each = options;
  each.channels = each.groups = type_of(x).channels();
  each.bias = false;
  return conv2d(scope / "pointwise", conv2d(scope / "depthwise", x, each),
                {.channels = options.channels, .groups = options.groups, .bias = options.bias});
}

}  // namespace snug
