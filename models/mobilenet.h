#pragma once

#include "snug/ops/ops.h"

namespace snug::models {

struct MobileNetOptions {
  int64_t classes = 1000;
  Size2 size = 224;
  /// "inputs" are bytes, which the device normalises with ImageNet's mean and deviation.
  bool byte_images = false;
  CrossEntropyOptions loss;
  float dropout = 0.2F;
};

/// A classifier of RGB images with torchvision's structure, parameter names and initialisation.
Model mobilenet_v2(const MobileNetOptions& options = {});

}  // namespace snug::models
