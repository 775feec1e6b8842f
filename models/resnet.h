#pragma once

#include "snug/ops/ops.h"

// ResNets with torchvision's structure, parameter names and initialisation.
namespace snug::models {

struct ResNetOptions {
  int64_t classes = 1000;
  Size2 size = 224;
  /// "inputs" are bytes, which the device normalises with ImageNet's mean and deviation.
  bool byte_images = false;
  CrossEntropyOptions loss;
};

/// Classifiers of RGB images: "inputs" and "labels" in, "logits" out.
Model resnet18(const ResNetOptions& options = {});
Model resnet34(const ResNetOptions& options = {});
Model resnet50(const ResNetOptions& options = {});
Model resnet101(const ResNetOptions& options = {});
Model resnet152(const ResNetOptions& options = {});

// The parts, for a model that uses a ResNet as its backbone.

enum class ResNet : uint8_t { resnet18, resnet34, resnet50, resnet101, resnet152 };

/// Takes an image to 64 channels at a quarter of its size. torchvision's scopes are "conv1" and "bn1".
Value resnet_stem(const Scope& convolution, const Scope& norm, Value x);
/// Stage 0 to 3, torchvision's "layer1" to "layer4", on the output of the stem or of the stage before.
Value resnet_stage(const Scope& scope, Value x, ResNet kind, int stage);
/// The four stages' outputs, with torchvision's names under `scope`.
std::array<Value, 4> resnet_stages(const Scope& scope, Value x, ResNet kind);

}  // namespace snug::models
