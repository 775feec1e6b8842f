#pragma once

#include "snug/ops/conv/window.h"
#include "snug/runtime/ir/op.h"

namespace snug {

struct ConvShape : Window {
  int64_t input_channels = 1;
  int64_t output_channels = 1;
  int64_t groups = 1;

  constexpr int64_t group_inputs() const { return input_channels / groups; }
  constexpr int64_t group_outputs() const { return output_channels / groups; }
  /// The length of one filter.
  constexpr int64_t patch() const { return taps() * group_inputs(); }
  /// Whether it is one plain matrix product.
  constexpr bool pointwise() const { return y.pointwise() && x.pointwise() && groups == 1; }
  /// Whether snug's own depthwise kernels take it: 3x3 or 5x5 at stride 1 or 2, with a filter for each channel.
  constexpr bool common_depthwise() const {
    const bool square = y.kernel == x.kernel && y.stride == x.stride && y.dilation == 1 && x.dilation == 1;
    return groups == input_channels && groups == output_channels && groups % 4 == 0 && square &&
           (y.kernel == 3 || y.kernel == 5) && y.stride <= 2;
  }
};

class Convolution final : public Op {
 public:
  enum class Pass : uint8_t {
    forward,          // (x, w) -> y
    input_gradient,   // (dy, w) -> dx, which is also a transposed convolution
    weight_gradient,  // (dy, x) -> dw
  };

  Convolution(Pass pass, const ConvShape& shape, Shape result) : pass(pass), shape(shape), result_(std::move(result)) {}

  std::string_view name() const override;
  std::vector<TensorType> infer(Types inputs) const override { return {{result_, inputs[0].dtype}}; }
  void gradient(Backprop& step) const override;
  double flops() const override;
  Bytes workspace(Types inputs, const DeviceProfile& device) const override;
  std::string obstacle(const DeviceProfile& device) const override;
  std::shared_ptr<const Op> over_samples(int64_t before, int64_t samples) const override;
  SNUG_KERNELS;

  const Pass pass;
  const ConvShape shape;

 private:
  Shape result_;
};

}  // namespace snug
