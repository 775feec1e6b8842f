#include "snug/models/mobilenet.h"

#include <array>

namespace snug::models {
namespace {

struct Stage {
  int widening;
  int channels;
  int blocks;
  int stride;
};
constexpr std::array<Stage, 7> kStages{
    {{1, 16, 1, 1}, {6, 24, 2, 2}, {6, 32, 3, 2}, {6, 64, 4, 2}, {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1}}};
constexpr int64_t kFeatures = 1280;

Value conv_norm_relu6(const Scope& s, Value x, const Conv2dOptions& options) {
  return relu6(batch_norm(s / 1, conv2d(s / 0, x, options)));
}

Value inverted_residual(const Scope& s, Value x, const Stage& stage, int stride) {
  const int64_t wide = x.shape()[1] * stage.widening;
  int layer = 0;
  Value y = stage.widening == 1 ? x : conv_norm_relu6(s / layer++, x, {.channels = wide});
  y = conv_norm_relu6(s / layer, y, {.channels = wide, .kernel = 3, .stride = stride, .padding = 1, .groups = wide});
  y = batch_norm(s / (layer + 2), conv2d(s / (layer + 1), y, {.channels = stage.channels}));
  return stride == 1 && x.shape()[1] == stage.channels ? y + x : y;
}

Value features(const Scope& s, Value x) {
  int index = 0;
  x = conv_norm_relu6(s / index++, x, {.channels = 32, .kernel = 3, .stride = 2, .padding = 1});
  for (const Stage& stage : kStages) {
    for (int block = 0; block < stage.blocks; ++block)
      x = inverted_residual(s / index++ / "conv", x, stage, block == 0 ? stage.stride : 1);
  }
  return flatten(global_avg_pool2d(conv_norm_relu6(s / index, x, {.channels = kFeatures})));
}

}  // namespace

Model mobilenet_v2(const MobileNetOptions& options) {
  const auto network = [=](const Scope& s, Value x) {
    x = dropout(s / "classifier" / 0, features(s / "features", options.byte_images ? normalize(x) : x),
                options.dropout);
    const Scope head = s / "classifier" / 1;
    // A parameter's first declaration decides how it starts.
    head.parameter("weight", {options.classes, kFeatures}, Init::normal(0.01F));
    head.parameter("bias", {options.classes}, Init::constant(0));
    return linear(head, x, {.features = options.classes});
  };
  return classifier({3, options.size.height, options.size.width}, network, options.byte_images ? DType::u8 : DType::f32,
                    options.loss);
}

}  // namespace snug::models
