#include "snug/ops/convolution.h"

#include <algorithm>
#include <cmath>

#include "snug/ops/checks.h"
#include "snug/ops/cpu/product.h"
#include "snug/ops/matrix_product.h"
#include "snug/ops/ops.h"
#include "snug/ops/reshape.h"
#include "snug/runtime/arithmetic.h"

namespace snug {
namespace {

// Products run in the plan's precision, on a cast of the FP32 master weights.
Value convolve(const Scope& scope, Value x, Value weight, const ConvShape& shape, const Shape& result) {
  const DType precision = Graph::of(x).settings.precision;
  const Convolution op(Convolution::Pass::forward, shape, result);
  return emit(op, {cast(x, precision), cast(weight, precision)}, scope.path());
}

Init fan_in_uniform(int64_t fan_in) { return Init::uniform(1 / std::sqrt(static_cast<float>(fan_in))); }

}  // namespace

std::string_view Convolution::name() const {
  const bool image = result_.size() == 4;
  switch (pass) {
    case Pass::input_gradient: return image ? "conv2d_input_gradient" : "linear_input_gradient";
    case Pass::weight_gradient: return image ? "conv2d_weight_gradient" : "linear_weight_gradient";
    default: return image ? "conv2d" : "linear";
  }
}

void Convolution::gradient(Backprop& step) const {
  const Value x = step.input(0);
  const Value w = step.input(1);
  // The weight's gradient comes first, so that x can die before dx is made.
  if (step.wants(1)) {
    step.set(1, emit(Convolution(Pass::weight_gradient, shape, w.shape()), {step.gradient(), x}, step.scope()));
  }
  if (step.wants(0)) {
    step.set(0, emit(Convolution(Pass::input_gradient, shape, x.shape()), {step.gradient(), w}, step.scope()));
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
  constexpr int64_t kVector = 8;
  const int64_t inputs_padded = round_up(shape.input_channels, kVector);
  const int64_t outputs_padded = round_up(shape.output_channels, kVector);
  const Bytes padded_operands =
      size_of(inputs[0].dtype) * (shape.input_pixels() * inputs_padded + shape.output_pixels() * outputs_padded +
                                  outputs_padded * shape.taps() * round_up(shape.group_inputs(), kVector));
  // Room for the partial sums of a product that is split along its depth.
  const Bytes partial_sums =
      std::max(kLeastProductWorkspace, std::min(device.workspace_limit, 1_MiB + 4 * padded_operands));
  // cuDNN's kernels work on padded or reordered copies, unless the tensors are FP16 in whole vectors of channels.
  const bool copies =
      inputs[0].dtype != DType::f16 || inputs_padded != shape.input_channels || outputs_padded != shape.output_channels;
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

Value conv2d(const Scope& scope, Value x, const Conv2dOptions& options) {
  const ConvShape shape = checked(scope.path(), "conv2d", {x}, [&] {
    const Window window = slide(type_of(x), options.kernel, options.stride, options.padding, options.dilation);
    if (options.channels < 1) reject("needs at least 1 output channel, not {}", options.channels);
    if (options.groups < 1 || x.shape()[1] % options.groups != 0 || options.channels % options.groups != 0) {
      reject("{} groups do not divide the channels of {} and the {} outputs", options.groups, to_string(x.shape()),
             options.channels);
    }
    return ConvShape{window, x.shape()[1], options.channels, options.groups};
  });
  const float deviation = std::sqrt(2 / static_cast<float>(shape.output_channels * shape.taps()));
  const Value weight = scope.parameter(
      "weight", {shape.output_channels, shape.group_inputs(), shape.y.kernel, shape.x.kernel}, Init::normal(deviation));
  const Value y = convolve(scope, x, weight, shape, {shape.samples, options.channels, shape.y.output, shape.x.output});
  if (!options.bias) return y;
  return y +
         reshape(scope.parameter("bias", {options.channels}, fan_in_uniform(shape.patch())), {options.channels, 1, 1});
}

Value linear(const Scope& scope, Value x, const LinearOptions& options) {
  const TensorType type = type_of(x);
  checked(scope.path(), "linear", {x}, [&] {
    expect_float(type);
    if (type.rank() != 2 && type.rank() != 3) reject("needs rank 2 or 3, not {}; flatten it", to_string(type.shape));
    if (options.features < 1) reject("needs at least 1 output feature, not {}", options.features);
  });
  const Init init = fan_in_uniform(type.channels());
  Shape result = type.shape;
  result.back() = options.features;
  const Value weight = scope.parameter("weight", {options.features, type.channels()}, init);
  const Value y = convolve(scope, x, weight, {{.samples = type.rows()}, type.channels(), options.features}, result);
  return options.bias ? y + scope.parameter("bias", {options.features}, init) : y;
}

}  // namespace snug
