#include "snug/ops/conv/convolution.h"

#include <algorithm>
#include <bit>

#include "snug/ops/checks.h"
#include "snug/ops/conv/depthwise_cpu.h"
#include "snug/ops/conv/slim/launches.h"
#include "snug/ops/conv/spatial.h"
#include "snug/ops/linear/matrix_product.h"
#include "snug/ops/linear/product_cpu.h"
#include "snug/runtime/arithmetic.h"

namespace snug {

namespace {

constexpr int64_t kChannelVector = 8;

bool in_whole_vectors(const ConvShape& s) {
  return s.input_channels % kChannelVector == 0 && s.output_channels % kChannelVector == 0;
}

// Tensor cores work on tiles of about 64 channels that are made by 32 that are summed.
double share_of_tiles(const ConvShape& s, Convolution::Pass pass) {
  const auto share = [](int64_t channels, int64_t tile) {
    return static_cast<double>(channels) / static_cast<double>(round_up(channels, tile));
  };
  const bool transposed = pass == Convolution::Pass::input_gradient;
  return share(s.input_channels, transposed ? 64 : 32) * share(s.output_channels, transposed ? 32 : 64);
}

// cuDNN has kernels of its own for these.
bool has_common_groups(const ConvShape& s) {
  return s.group_inputs() == s.group_outputs() && s.group_inputs() >= 4 &&
         std::has_single_bit<uint64_t>(s.group_inputs()) && !s.volumetric();
}

}  // namespace

int64_t ConvShape::bundled_groups() const {
  constexpr int64_t kAlwaysFast = 32;
  if (groups == 1 || depthwise() || (has_common_groups(*this) && group_inputs() <= kAlwaysFast)) return 0;
  // cuDNN copies each bundle's channels apart, which pays only where one dense convolution has this many products for
  // each element.
  constexpr int64_t kProductsOfACopy = 3000;
  if (input_channels * output_channels / (input_channels + output_channels) * filter_taps() <= kProductsOfACopy)
    return groups;
  // The fewest that fill the tensor cores' tiles, and start on a vector.
  constexpr int64_t kWideEnough = 96;
  const int64_t narrower = std::min(group_inputs(), group_outputs());
  for (int64_t count = 1; count < groups; ++count) {
    if (groups % count == 0 && count * narrower >= kWideEnough && count * group_inputs() % kChannelVector == 0 &&
        count * group_outputs() % kChannelVector == 0) {
      return count;
    }
  }
  return groups;
}

ConvShape ConvShape::bundle() const {
  const int64_t count = bundled_groups();
  return {{samples, y, x}, count * group_inputs(), count * group_outputs(), 1, z};
}

Bytes bundled_filter_bytes(const ConvShape& shape, DType dtype) {
  const int64_t count = shape.bundled_groups();
  return count > 1 ? round_up(count * shape.output_channels * shape.patch() * size_of(dtype), 256) : 0;
}

ProductForm Convolution::as_product() const {
  const ConvShape& s = shape;
  switch (pass) {
    case Pass::forward: return {s.output_pixels(), s.output_channels, s.input_channels, false, true};
    case Pass::input_gradient: return {s.output_pixels(), s.input_channels, s.output_channels};
    default: return {s.output_channels, s.input_channels, s.output_pixels(), true};
  }
}

std::string_view Convolution::name() const {
  const bool volume = shape.volumetric();
  switch (pass) {
    case Pass::input_gradient: return volume ? "conv3d_input_gradient" : "conv2d_input_gradient";
    case Pass::weight_gradient: return volume ? "conv3d_weight_gradient" : "conv2d_weight_gradient";
    default: return volume ? "conv3d" : "conv2d";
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
  return 2 * static_cast<double>(shape.output_voxels()) * static_cast<double>(shape.output_channels * shape.patch());
}

// The shares are those measured on an H100.
Efficiency Convolution::efficiency(Types inputs, const DeviceProfile& device) const {
  const bool half = is_half(inputs[0].dtype);
  if (!device.gpu || shape.pointwise()) return {};
  if (shape.depthwise()) {
    const double of_tensor_cores = half ? device.fp32_flops_per_second / device.fp16_flops_per_second : 1;
    return {shape.filter_taps() <= 9 ? 0.85 : 0.7, 0.85 * of_tensor_cores};
  }
  if (mma::slim::takes(*this, inputs[0].dtype, device.architecture)) return {0.75, 0.55};
  if (shape.groups > 1 && has_common_groups(shape)) return {0.38, 1};
  if (const int64_t count = shape.bundled_groups(); count > 0) {
    Efficiency bundled = Convolution(pass, shape.bundle(), {}).efficiency(inputs, device);
    bundled.of_arithmetic /= static_cast<double>(count);
    if (count < shape.groups) bundled = {0.15, 0.4 * bundled.of_arithmetic};
    if (shape.group_inputs() == 1) bundled.slow = "its filters or strides are too large for the depthwise kernels";
    return bundled;
  }
  if (!half) return {};
  // cuDNN first copies channels that are not in whole vectors.
  const bool thin = std::min(shape.input_channels, shape.output_channels) < 64;
  return {!in_whole_vectors(shape) ? 0.2 : thin ? 0.4 : 0.9, share_of_tiles(shape, pass)};
}

Bytes Convolution::workspace(Types inputs, const DeviceProfile& device) const {
  if (!device.gpu) {
    if (cpu::runs_depthwise(shape)) return cpu::depthwise_workspace(shape, pass);
    if (pass != Pass::weight_gradient) return 0;
    return cpu::product_workspace({shape.group_outputs(), shape.patch(), shape.output_voxels(), shape.groups});
  }
  if (shape.depthwise()) {
    // Our own kernels need room only for each block's part of the weights' gradient.
    constexpr Bytes kPartsOfAllBlocks = 4_MiB;
    const Bytes one_part = shape.output_channels * shape.filter_taps() * size_of(DType::f32);
    return pass == Pass::weight_gradient ? std::max(one_part, std::min(device.workspace_limit, kPartsOfAllBlocks)) : 0;
  }
  const int64_t inputs_padded = round_up(shape.input_channels, kChannelVector);
  const int64_t outputs_padded = round_up(shape.output_channels, kChannelVector);
  const Bytes padded_operands = size_of(inputs[0].dtype) *
                                (shape.input_voxels() * inputs_padded + shape.output_voxels() * outputs_padded +
                                 outputs_padded * shape.filter_taps() * round_up(shape.group_inputs(), kChannelVector));
  // Room for the partial sums of a product that is split along its depth.
  const Bytes partial_sums =
      std::max(kLeastProductWorkspace, std::min(device.workspace_limit, 1_MiB + 4 * padded_operands));
  // cuDNN's kernels work on padded or reordered copies, unless the tensors are 16-bit in whole vectors of channels.
  const bool copies = !is_half(inputs[0].dtype) || !in_whole_vectors(shape);
  // Bundled filters may be copied too.
  const Bytes bundled = bundled_filter_bytes(shape, inputs[0].dtype);
  if (copies && !shape.pointwise()) return partial_sums + padded_operands + 3 * bundled;
  const int64_t count = shape.bundled_groups();
  return partial_sums + bundled + (count > 0 && count < shape.groups ? padded_operands / (shape.groups / count) : 0);
}

// Many cuDNN engines index with 32 bits.
std::string Convolution::obstacle(const DeviceProfile& device) const {
  const int64_t largest =
      std::max(shape.input_voxels() * shape.input_channels, shape.output_voxels() * shape.output_channels);
  return device.gpu && largest > INT32_MAX
             ? fmt::format("a tensor of {} elements is past the GPU's limit of 2^31", largest)
             : "";
}

std::optional<TileRecipe> Convolution::tile(const Node& node, const AxisPart& part) const {
  if (pass == Pass::weight_gradient || part.axis == 1) return std::nullopt;
  const bool transposed = pass == Pass::input_gradient;
  ConvShape smaller = shape;
  Stretch read = part.stretch;
  Stretch made = part.stretch;
  if (part.axis == 0) {
    smaller.samples = part.stretch.count;
  } else {
    // A volume is cut between its planes.
    const bool planes = part.axis == 2 && shape.volumetric();
    const int64_t rows_made = !planes ? 1 : transposed ? shape.y.input : shape.y.output;
    const int64_t rows_read = !planes ? 1 : transposed ? shape.y.output : shape.y.input;
    WindowAxis& axis = planes ? smaller.z : part.axis == 2 ? smaller.y : smaller.x;
    const int64_t first = made.first / rows_made;
    const WindowTile window = window_tile(axis, {first, ceil_div(made.end(), rows_made) - first}, transposed);
    axis = window.axis;
    read = transposed ? window.output : window.input;
    made = transposed ? window.input : window.output;
    read = {read.first * rows_read, read.count * rows_read};
    made = {made.first * rows_made, made.count * rows_made};
  }
  return TileRecipe{std::make_shared<Convolution>(pass, smaller, with_extent({result_}, part.axis, made.count).shape),
                    first_part(node, {part.axis, read}), made};
}

}  // namespace snug
