#pragma once

#include "snug/ops/conv/window.h"
#include "snug/runtime/ir/op.h"

namespace snug {

/// Blocks of pixels laid along the channels. The window's kernel and stride are both the block's size.
struct Blocks : Window {
  int channels = 1;
  int packed_channels = 1;  // at least taps() * channels; the rest are zeros

  /// The image's element that the packed one holds, or -1 for a zero.
  constexpr int64_t image_element(const Pixel& block, int packed_channel) const {
    const int tap = packed_channel / channels;
    if (tap >= taps()) return -1;
    const int row = y.source(block.row, tap / x.kernel);
    const int column = x.source(block.column, tap % x.kernel);
    return row < 0 || column < 0 ? -1 : input_pixel(block.sample, row, column) * channels + packed_channel % channels;
  }
  /// The packed element that holds the image's, or -1 if no block reaches it.
  constexpr int64_t packed_element(const Pixel& pixel, int channel) const {
    const int row = pixel.row + y.padding;
    const int column = pixel.column + x.padding;
    if (row / y.stride >= y.output || column / x.stride >= x.output) return -1;
    const int tap = row % y.stride * x.kernel + column % x.stride;
    return output_pixel(pixel.sample, row / y.stride, column / x.stride) * packed_channels + tap * channels + channel;
  }
};

/// Packs an image, or with `inverse` unpacks one. Each is the other's gradient.
class SpaceToDepth final : public Op {
 public:
  SpaceToDepth(const Blocks& blocks, bool inverse) : blocks_(blocks), inverse_(inverse) {}

  std::string_view name() const override { return inverse_ ? "depth_to_space" : "space_to_depth"; }
  std::vector<TensorType> infer(Types inputs) const override;
  void gradient(Backprop& step) const override;
  SNUG_KERNELS;

 private:
  Blocks blocks_;
  bool inverse_;
};

}  // namespace snug
