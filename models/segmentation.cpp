#include "snug/models/segmentation.h"

#include "snug/models/resnet.h"
#include "snug/ops/dense.h"

namespace snug::models {
namespace {

Value fuse_stages(const Scope& s, Value x, int64_t classes, int kernel) {
  const Size2 size{x.shape()[2], x.shape()[3]};
  std::vector<Value> resized;
  x = resnet_stem(s / "stem" / 0, s / "stem" / 1, x);
  for (int stage = 0; stage < 4; ++stage) {
    x = resnet_stage(s / "stages" / stage, x, ResNet::resnet50, stage);
    resized.push_back(resize(x, {.size = size}));
  }
  x = conv2d(s / "head" / 0, concat(resized), {.channels = 256, .kernel = kernel, .padding = kernel / 2});
  return conv2d(s / "head" / 3, relu(batch_norm(s / "head" / 1, x)), {.channels = classes, .bias = true});
}

Value double_conv(const Scope& s, Value x, int64_t channels) {
  for (const int i : {0, 3}) {
    x = conv2d(s / "double_conv" / i, x, {.channels = channels, .kernel = 3, .padding = 1});
    x = relu(batch_norm(s / "double_conv" / (i + 1), x));
  }
  return x;
}

Value up(const Scope& s, Value x, Value skip) {
  const int64_t channels = skip.shape()[1];
  x = conv_transpose2d(s / "up", x, {.channels = channels, .kernel = 2, .stride = 2, .bias = true});
  // Pooling dropped the last row or column of an odd side.
  x = pad(x, {.right = skip.shape()[3] - x.shape()[3], .bottom = skip.shape()[2] - x.shape()[2]});
  return double_conv(s / "conv", concat({skip, x}), channels);
}

Value unet_logits(const Scope& s, Value x, int64_t classes) {
  std::vector<Value> skips;
  x = double_conv(s / "inc", x, 64);
  for (int level = 1; level <= 4; ++level) {
    skips.push_back(x);
    x = double_conv(s / ("down" + std::to_string(level)) / "maxpool_conv" / 1, max_pool2d(x, {}), 64 << level);
  }
  for (int level = 1; level <= 4; ++level) x = up(s / ("up" + std::to_string(level)), x, skips[4 - level]);
  return conv2d(s / "outc" / "conv", x, {.channels = classes, .bias = true});
}

Model segmenter(const SegmentationOptions& options, const std::function<Value(const Scope&, Value, int64_t)>& logits) {
  const auto network = [=](const Scope& s, Value x) {
    return logits(s, options.byte_images ? normalize(x) : x, options.classes);
  };
  return classifier({3, options.size.height, options.size.width}, network, options.byte_images ? DType::u8 : DType::f32,
                    options.loss);
}

}  // namespace

Model fusion(const SegmentationOptions& options) {
  return segmenter(options, [](const Scope& s, Value x, int64_t classes) { return fuse_stages(s, x, classes, 1); });
}

Model fusion3x3(const SegmentationOptions& options) {
  return segmenter(options, [](const Scope& s, Value x, int64_t classes) { return fuse_stages(s, x, classes, 3); });
}

Model unet(const SegmentationOptions& options) { return segmenter(options, unet_logits); }

}  // namespace snug::models
