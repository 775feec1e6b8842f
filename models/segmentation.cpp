#include "snug/models/segmentation.h"

#include "snug/models/resnet.h"
#include "snug/ops/dense.h"
#include "snug/ops/transformer.h"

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

bool is_volume(Value x) { return x.shape().size() == 5; }

Value conv(const Scope& s, Value x, int64_t channels, int64_t kernel, bool bias) {
  return is_volume(x) ? conv3d(s, x, {.channels = channels, .kernel = kernel, .padding = kernel / 2, .bias = bias})
                      : conv2d(s, x, {.channels = channels, .kernel = kernel, .padding = kernel / 2, .bias = bias});
}

Value double_conv(const Scope& s, Value x, int64_t channels) {
  for (const int i : {0, 3})
    x = relu(batch_norm(s / "double_conv" / (i + 1), conv(s / "double_conv" / i, x, channels, 3, false)));
  return x;
}

// Pooling dropped the last place of each odd side, so zeros stand in for it.
Value padded_like(Value x, const Shape& shape) {
  if (!is_volume(x)) return pad(x, {.right = shape[3] - x.shape()[3], .bottom = shape[2] - x.shape()[2]});
  for (const int axis : {2, 3, 4}) {
    if (x.shape()[axis] < shape[axis])
      x = concat({x, cast(0 * detach(slice(x, axis, -1, shape[axis] - 1)), x.dtype())}, axis);
  }
  return x;
}

Value up(const Scope& s, Value x, Value skip) {
  const int64_t channels = skip.shape()[1];
  x = is_volume(x) ? conv_transpose3d(s / "up", x, {.channels = channels, .kernel = 2, .stride = 2, .bias = true})
                   : conv_transpose2d(s / "up", x, {.channels = channels, .kernel = 2, .stride = 2, .bias = true});
  return double_conv(s / "conv", concat({skip, padded_like(x, skip.shape())}), channels);
}

Value unet_logits(const Scope& s, Value x, int64_t classes) {
  const int64_t channels = is_volume(x) ? 32 : 64;
  std::vector<Value> skips;
  x = double_conv(s / "inc", x, channels);
  for (int level = 1; level <= 4; ++level) {
    skips.push_back(x);
    x = is_volume(x) ? max_pool3d(x, {}) : max_pool2d(x, {});
    x = double_conv(s / ("down" + std::to_string(level)) / "maxpool_conv" / 1, x, channels << level);
  }
  for (int level = 1; level <= 4; ++level) x = up(s / ("up" + std::to_string(level)), x, skips[4 - level]);
  return conv(s / "outc" / "conv", x, classes, 1, true);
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

Model unet3d(const VolumeOptions& options) {
  const auto network = [classes = options.classes](const Scope& s, Value x) { return unet_logits(s, x, classes); };
  return classifier({options.channels, options.size.depth, options.size.height, options.size.width}, network,
                    DType::f32, options.loss);
}

}  // namespace snug::models
