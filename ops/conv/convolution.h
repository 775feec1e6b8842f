#pragma once

#include "snug/ops/conv/window.h"
#include "snug/ops/linear/matrix_product.h"
#include "snug/runtime/ir/op.h"

namespace snug {

/// A Pixel whose image is one of a sample's planes.
struct Voxel {
  int64_t sample = 0;
  int plane = 0;
  int row = 0;
  int column = 0;

  static constexpr Voxel of(const Pixel& pixel, int planes) {
    if (planes == 1) return {pixel.sample, 0, pixel.row, pixel.column};
    return {pixel.sample / planes, static_cast<int>(pixel.sample % planes), pixel.row, pixel.column};
  }
};

/// A volume lies in a tensor as an image of its planes, one below the other: [N,C,D*H,W]. The Window is that of a
/// plane.
struct ConvShape : Window {
  int64_t input_channels = 1;
  int64_t output_channels = 1;
  int64_t groups = 1;
  WindowAxis z;

  constexpr bool volumetric() const { return z.input > 1 || !z.pointwise(); }
  constexpr int64_t input_voxels() const { return input_pixels() * z.input; }
  constexpr int64_t output_voxels() const { return output_pixels() * z.output; }
  constexpr int filter_taps() const { return z.kernel * taps(); }

  constexpr int64_t group_inputs() const { return input_channels / groups; }
  constexpr int64_t group_outputs() const { return output_channels / groups; }
  /// The length of one filter.
  constexpr int64_t patch() const { return filter_taps() * group_inputs(); }
  /// Whether it is one plain matrix product.
  constexpr bool pointwise() const { return !volumetric() && y.pointwise() && x.pointwise() && groups == 1; }
  /// Whether the depthwise kernels take it: each filter reads one channel, and a channel's filters fit shared memory.
  constexpr bool depthwise() const {
    constexpr int64_t kMost = 8000;
    return group_inputs() == 1 && (groups > 1 || output_channels == 1) && filter_taps() * group_outputs() <= kMost &&
           y.stride * x.stride <= kMost;
  }

  /// cuDNN is fast only for groups of some widths. For others, this many groups can be bundled into one dense
  /// convolution whose filters are mostly zeros. 0 where that is not needed.
  int64_t bundled_groups() const;
  /// One such convolution.
  ConvShape bundle() const;

  Shape input_shape() const { return {samples, input_channels, int64_t{z.input} * y.input, x.input}; }
  Shape output_shape() const { return {samples, output_channels, int64_t{z.output} * y.output, x.output}; }

  /// The input voxel under a tap of an output voxel's window, or -1 in the padding.
  constexpr int64_t source_voxel(const Voxel& output, int tap_z, int tap_y, int tap_x) const {
    const int plane = volumetric() ? z.source(output.plane, tap_z) : 0;
    const int row = y.source(output.row, tap_y);
    const int column = x.source(output.column, tap_x);
    return plane < 0 || row < 0 || column < 0 ? -1 : input_pixel(output.sample * z.input + plane, row, column);
  }
  /// The output voxel whose window covers an input voxel with this tap, or -1.
  constexpr int64_t reader_voxel(const Voxel& input, int tap_z, int tap_y, int tap_x) const {
    const int plane = volumetric() ? z.reader(input.plane, tap_z) : 0;
    const int row = y.reader(input.row, tap_y);
    const int column = x.reader(input.column, tap_x);
    return plane < 0 || row < 0 || column < 0 ? -1 : output_pixel(input.sample * z.output + plane, row, column);
  }
};

/// The workspace that the bundles' filters take.
Bytes bundled_filter_bytes(const ConvShape& shape, DType dtype);

class Convolution final : public Op {
 public:
  enum class Pass : uint8_t {
    forward,          // (x, w) -> y
    input_gradient,   // (dy, w) -> dx, which is also a transposed convolution
    weight_gradient,  // (dy, x) -> dw
  };

  Convolution(Pass pass, const ConvShape& shape, Shape result) : pass(pass), shape(shape), result_(std::move(result)) {}

  /// For a `pointwise` shape.
  ProductForm as_product() const;

  std::string_view name() const override;
  std::vector<TensorType> infer(Types inputs) const override { return {{result_, inputs[0].dtype}}; }
  Traits traits() const override { return {.spatial = true}; }
  void gradient(Backprop& step) const override;
  double flops() const override;
  Efficiency efficiency(Types inputs, const DeviceProfile& device) const override;
  Bytes workspace(Types inputs, const DeviceProfile& device) const override;
  std::string obstacle(const DeviceProfile& device) const override;
  std::optional<TileRecipe> tile(const Node& node, const AxisPart& part) const override;
  SNUG_KERNELS;
#ifdef SNUG_WITH_CUDA
  std::vector<std::string> cuda_sources(const Call& call, cuda::Context& context) const override;
#endif

  const Pass pass;
  const ConvShape shape;

 private:
  Shape result_;
};

}  // namespace snug
