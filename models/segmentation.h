#pragma once

#include "snug/ops/ops.h"

// Classifiers of each pixel of RGB images: "inputs" and "labels" of [height,width] in, "logits" out.
namespace snug::models {

struct SegmentationOptions {
  int64_t classes = 21;
  Size2 size = 256;
  /// "inputs" are bytes, which the device normalises with ImageNet's mean and deviation.
  bool byte_images = false;
  CrossEntropyOptions loss;
};

/// ResNet-50's four stages, each resized to the image, concatenated, and classified by two 1x1 convolutions. The
/// backbone's scopes are "stem.0", "stem.1" and "stages.0" to "stages.3".
Model fusion(const SegmentationOptions& options = {});
/// The same, with a padded 3x3 convolution first in the head.
Model fusion3x3(const SegmentationOptions& options = {});

/// U-Net with batch norm and transposed convolutions, from 64 to 1,024 channels. It takes any size from 16x16.
Model unet(const SegmentationOptions& options = {});

struct VolumeOptions {
  int64_t classes = 14;
  Size3 size = 128;
  /// Of the input, which is [channels,depth,height,width].
  int64_t channels = 1;
  CrossEntropyOptions loss;
};

/// The same U-Net for volumes, from 32 to 512 channels. Its "labels" are [depth,height,width].
Model unet3d(const VolumeOptions& options = {});

}  // namespace snug::models
