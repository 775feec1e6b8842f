#include "snug/models/resnet.h"

#include <array>

#include "snug/runtime/error.h"

namespace snug::models {
namespace {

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

Model resnet(ResNet kind, const ResNetOptions& options) {
  const auto network = [=](const Scope& s, Value x) {
    x = resnet_stages(s, options.byte_images ? normalize(x) : x, kind).back();
    return linear(s / "fc", flatten(global_avg_pool2d(x)), {.features = options.classes});
  };
  return classifier({3, options.size.height, options.size.width}, network, options.byte_images ? DType::u8 : DType::f32,
                    options.loss);
}

}  // namespace

Value resnet_stem(const Scope& convolution, const Scope& norm, Value x) {
  x = conv2d(convolution, x, {.channels = 64, .kernel = 7, .stride = 2, .padding = 3});
  return max_pool2d(relu(batch_norm(norm, x)), {.kernel = 3, .stride = 2, .padding = 1});
}

Value resnet_stage(const Scope& scope, Value x, ResNet kind, int stage) {
  constexpr std::array<std::array<int, 4>, 5> kBlocks{
      {{2, 2, 2, 2}, {3, 4, 6, 3}, {3, 4, 6, 3}, {3, 4, 23, 3}, {3, 8, 36, 3}}};
  if (stage < 0 || stage > 3) {
    throw InputError(scope.path() + ": resnet_stage: the stages are 0 to 3, not " + std::to_string(stage));
  }
  const auto block = kind < ResNet::resnet50 ? basic_block : bottleneck;
  for (int i = 0; i < kBlocks.at(static_cast<size_t>(kind))[stage]; ++i) {
    x = block(scope / i, x, 64 << stage, stage > 0 && i == 0 ? 2 : 1);
  }
  return x;
}

std::array<Value, 4> resnet_stages(const Scope& scope, Value x, ResNet kind) {
  std::array<Value, 4> outputs;
  x = resnet_stem(scope / "conv1", scope / "bn1", x);
  for (int stage = 0; stage < 4; ++stage) {
    outputs[stage] = x = resnet_stage(scope / ("layer" + std::to_string(stage + 1)), x, kind, stage);
  }
  return outputs;
}

Model resnet18(const ResNetOptions& options) { return resnet(ResNet::resnet18, options); }
Model resnet34(const ResNetOptions& options) { return resnet(ResNet::resnet34, options); }
Model resnet50(const ResNetOptions& options) { return resnet(ResNet::resnet50, options); }
Model resnet101(const ResNetOptions& options) { return resnet(ResNet::resnet101, options); }
Model resnet152(const ResNetOptions& options) { return resnet(ResNet::resnet152, options); }

}  // namespace snug::models
