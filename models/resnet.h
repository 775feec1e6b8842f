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

}  // namespace snug::models
