#pragma once

#include "snug/ops/ops.h"

namespace snug::models {

struct FcosOptions {
  int64_t classes = 91;
  /// Of "inputs". The model pads them to multiples of 32, as torchvision does.
  Size2 size{800, 1333};
  /// "inputs" are bytes, which the device normalises with ImageNet's mean and deviation.
  bool byte_images = false;
};

/// torchvision's detector, with its names, initialisation and three losses. Beside "inputs" it takes the targets that
/// `assign_boxes` fills in, and `detected_boxes` reads its outputs.
Model fcos_resnet50_fpn(const FcosOptions& options = {});

}  // namespace snug::models
