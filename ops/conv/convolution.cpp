#include "snug/ops/conv/convolution.h"

#include <algorithm>
#include <cmath>

#include "snug/ops/checks.h"
#include "snug/ops/dense.h"
#include "snug/ops/linear/matrix_product.h"
#include "snug/ops/linear/product_cpu.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/ops.h"
#include "snug/ops/reduce/batch_sums.h"
#include "snug/runtime/arithmetic.h"

namespace snug {
namespace {

// Products run in the plan's precision, on a cast of the FP32 master weights.
Value convolve(const Scope& scope, Value x, Value weight, const Convolution& op) {
  const DType precision = Graph::of(x).settings.precision;
  return emit(op, {cast(whole(x, "conv2d"), precision), cast(weight, precision)}, scope.path());
}

Init fan_in_uniform(int64_t fan_in) { return Init::uniform(1 / std::sqrt(static_cast<float>(fan_in))); }

Value add_bias(const Scope& scope, Value y, const Init& init) {
  const int64_t channels = y.shape()[1];
  return y + reshape(scope.parameter("bias", {channels}, init), {channels, 1, 1});
}

void check_channels(Value x, int64_t channels, int64_t groups) {
  if (channels < 1) reject("needs at least 1 output channel, not {}", channels);
  if (groups < 1 || x.shape()[1] % groups != 0 || channels % groups != 0) {
    reject("{} groups do not divide the channels of {} and the {} outputs", groups, to_string(x.shape()), channels);
  }
}

Shape filters_of(const ConvShape& s) { return {s.output_channels, s.group_inputs(), s.y.kernel, s.x.kernel}; }

// The side that a convolution with these options takes to `length`. `slide` checks the options themselves.
int64_t transposed_side(int64_t length, const ConvTranspose2dOptions& options, int64_t Size2::*side) {
  const auto bounded = [&](Size2 size) { return std::clamp<int64_t>(size.*side, 0, 1 << 16); };
  const int64_t extra = options.output_padding.*side;
  if (extra < 0 || (extra > 0 && extra >= bounded(options.stride))) {
    reject("the output padding {} must be at least 0 and less than the stride {}", extra, options.stride.*side);
  }
  const int64_t result = (length - 1) * bounded(options.stride) - 2 * bounded(options.padding) +
                         (bounded(options.kernel) - 1) * bounded(options.dilation) + extra + 1;
  if (result < 1 && options.padding.*side > 0) reject("a padding of {} leaves no output", options.padding.*side);
  return result;
}

}  // namespace

std::string_view Convolution::name() const {
  switch (pass) {
    case Pass::input_gradient: return "conv2d_input_gradient";
    case Pass::weight_gradient: return "conv2d_weight_gradient";
    default: return "conv2d";
  }
}

void Convolution::gradient(Backprop& step) const {
  const Value x = step.input(0);
  const Value w = step.input(1);
  const Value dy = step.gradient();
  // A transposed convolution is another's input gradient, so the two sides swap roles.
  const bool transposed = pass == Pass::input_gradient;
  // The weight's gradient comes first, so that x can die before dx is made.
  if (step.wants(1)) {
    const Convolution op(Pass::weight_gradient, shape, w.shape());
    step.set(1, emit(op, {transposed ? x : dy, transposed ? dy : x}, step.scope()));
  }
  if (step.wants(0)) {
    const Convolution op(transposed ? Pass::forward : Pass::input_gradient, shape, x.shape());
    step.set(0, emit(op, {dy, w}, step.scope()));
  }
}

double Convolution::flops() const {
  return 2 * static_cast<double>(shape.output_pixels()) * static_cast<double>(shape.output_channels * shape.patch());
}

Bytes Convolution::workspace(Types inputs, const DeviceProfile& device) const {
  if (!device.gpu) {
    if (pass != Pass::weight_gradient) return 0;
    return cpu::product_workspace({shape.group_outputs(), shape.patch(), shape.output_pixels(), shape.groups});
  }
  if (shape.common_depthwise()) {
    // Our own kernels need room only for each block's part of the weights' gradient.
    constexpr Bytes kPartsOfAllBlocks = 4_MiB;
    const Bytes one_part = shape.output_channels * shape.taps() * size_of(DType::f32);
    return pass == Pass::weight_gradient ? std::max(one_part, std::min(device.workspace_limit, kPartsOfAllBlocks)) : 0;
  }
  constexpr int64_t kVector = 8;
  const int64_t inputs_padded = round_up(shape.input_channels, kVector);
  const int64_t outputs_padded = round_up(shape.output_channels, kVector);
  const Bytes padded_operands =
      size_of(inputs[0].dtype) * (shape.input_pixels() * inputs_padded + shape.output_pixels() * outputs_padded +
                                  outputs_padded * shape.taps() * round_up(shape.group_inputs(), kVector));
  // Room for the partial sums of a product that is split along its depth.
  const Bytes partial_sums =
      std::max(kLeastProductWorkspace, std::min(device.workspace_limit, 1_MiB + 4 * padded_operands));
  // cuDNN's kernels work on padded or reordered copies, unless the tensors are 16-bit in whole vectors of channels.
  const bool copies =
      !is_half(inputs[0].dtype) || inputs_padded != shape.input_channels || outputs_padded != shape.output_channels;
  return partial_sums + (copies && !shape.pointwise() ? padded_operands : 0);
}

// Many cuDNN engines index with 32 bits.
std::string Convolution::obstacle(const DeviceProfile& device) const {
  const int64_t largest =
      std::max(shape.input_pixels() * shape.input_channels, shape.output_pixels() * shape.output_channels);
  return device.gpu && largest > INT32_MAX
             ? fmt::format("a tensor of {} elements is past the GPU's limit of 2^31", largest)
             : "";
}

std::shared_ptr<const Op> Convolution::over_samples(int64_t before, int64_t samples) const {
  if (pass == Pass::weight_gradient) return nullptr;
  ConvShape fewer = shape;
  fewer.samples = shape.samples / before * samples;
  Shape result = result_;
  result[0] = samples;
  return std::make_shared<Convolution>(pass, fewer, result);
}

Value conv2d(const Scope& scope, Value x, const Conv2dOptions& options) {
  const ConvShape shape = checked(scope.path(), "conv2d", {x}, [&] {
    const Window window = slide(type_of(x), options.kernel, options.stride, options.padding, options.dilation);
    check_channels(x, options.channels, options.groups);
    return ConvShape{window, x.shape()[1], options.channels, options.groups};
  });
  const float deviation = std::sqrt(2 / static_cast<float>(shape.output_channels * shape.taps()));
  const Value weight = scope.parameter("weight", filters_of(shape), Init::normal(deviation));
  const Shape result{shape.samples, options.channels, shape.y.output, shape.x.output};
  const Value y = convolve(scope, x, weight, {Convolution::Pass::forward, shape, result});
  return options.bias ? add_bias(scope, y, fan_in_uniform(shape.patch())) : y;
}

Value depthwise_separable_conv2d(const Scope& scope, Value x, const Conv2dOptions& options) {
  Conv2dOptions each = options;
  each.channels = each.groups = type_of(x).channels();
  each.bias = false;
  return conv2d(scope / "pointwise", conv2d(scope / "depthwise", x, each),
                {.channels = options.channels, .groups = options.groups, .bias = options.bias});
}

Value conv_transpose2d(const Scope& scope, Value x, const ConvTranspose2dOptions& options) {
  Shape result = x.shape();
  const ConvShape shape = checked(scope.path(), "conv_transpose2d", {x}, [&] {
    expect_image(type_of(x));
    check_channels(x, options.channels, options.groups);
    result = {result[0], options.channels, transposed_side(result[2], options, &Size2::height),
              transposed_side(result[3], options, &Size2::width)};
    const Window window = slide({result}, options.kernel, options.stride, options.padding, options.dilation);
    return ConvShape{window, options.channels, x.shape()[1], options.groups};
  });
  const Init init = fan_in_uniform(shape.patch());
  const Value weight = scope.parameter("weight", filters_of(shape), init);
  const Value y = convolve(scope, x, weight, {Convolution::Pass::input_gradient, shape, result});
  return options.bias ? add_bias(scope, y, init) : y;
}

}  // namespace snug
