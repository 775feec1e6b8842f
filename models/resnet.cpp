#include "snug/models/resnet.h"

#include <array>

#include "snug/ops/ops.h"

namespace snug::models {
namespace {

using Block = Value (*)(const Scope&, Value, int width, int stride);

Value shortcut(const Scope& s, Value x, int channels, int stride) {
  if (stride == 1 && x.shape()[1] == channels) return x;
  return batch_norm(s / 1, conv2d(s / 0, x, {.channels = channels, .kernel = 1, .stride = stride}));
}

Value basic_block(const Scope& s, Value x, int width, int stride) {
  Value y = conv2d(s / "conv1", x, {.channels = width, .kernel = 3, .stride = stride, .padding = 1});
  y = relu(batch_norm(s / "bn1", y));
  y = batch_norm(s / "bn2", conv2d(s / "conv2", y, {.channels = width, .kernel = 3, .padding = 1}));
  return relu(y + shortcut(s / "downsample", x, width, stride));
}

Value bottleneck(const Scope& s, Value x, int width, int stride) {
  Value y = conv2d(s / "conv1", x, {.channels = width, .kernel = 1});
  y = relu(batch_norm(s / "bn1", y));
  y = conv2d(s / "conv2", y, {.channels = width, .kernel = 3, .stride = stride, .padding = 1});
  y = relu(batch_norm(s / "bn2", y));
  y = batch_norm(s / "bn3", conv2d(s / "conv3", y, {.channels = 4 * width, .kernel = 1}));
  return relu(y + shortcut(s / "downsample", x, 4 * width, stride));
}

Model resnet(Block block, std::array<int, 4> depths, const ResNetOptions& options) {
  const auto network = [=](const Scope& s, Value x) {
    if (options.byte_images) x = normalize(x);
    x = conv2d(s / "conv1", x, {.channels = 64, .kernel = 7, .stride = 2, .padding = 3});
    x = max_pool2d(relu(batch_norm(s / "bn1", x)), {.kernel = 3, .stride = 2, .padding = 1});
    for (int stage = 0; stage < 4; ++stage) {
      const Scope layer = s / ("layer" + std::to_string(stage + 1));
      for (int i = 0; i < depths[stage]; ++i) x = block(layer / i, x, 64 << stage, stage > 0 && i == 0 ? 2 : 1);
    }
    return linear(s / "fc", flatten(global_avg_pool2d(x)), {.features = options.classes});
  };
  return classifier({3, options.size.height, options.size.width}, network, options.byte_images ? DType::u8 : DType::f32,
                    options.loss);
}

}  // namespace

Model resnet18(const ResNetOptions& options) { return resnet(basic_block, {2, 2, 2, 2}, options); }
Model resnet34(const ResNetOptions& options) { return resnet(basic_block, {3, 4, 6, 3}, options); }
Model resnet50(const ResNetOptions& options) { return resnet(bottleneck, {3, 4, 6, 3}, options); }
Model resnet101(const ResNetOptions& options) { return resnet(bottleneck, {3, 4, 23, 3}, options); }
Model resnet152(const ResNetOptions& options) { return resnet(bottleneck, {3, 8, 36, 3}, options); }

}  // namespace snug::models
