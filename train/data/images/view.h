#pragma once

#include "snug/train/data/images.h"
#include "snug/train/data/resize.h"

namespace snug::images {

struct Transform {
  Augment augment = Augment::none;
  Resize resize = Resize::crop;
  double least_crop = ImageOptions().least_crop;
  NormalizeOptions normalization;

  bool crops() const { return resize == Resize::crop && (augment == Augment::zoom || augment == Augment::crop); }
  bool mirrors() const { return augment == Augment::flip || augment == Augment::crop; }
};

/// How a file stores its picture.
struct Frame {
  Size2 stored;
  int orientation = 1;  // EXIF's, from 1 to 8

  bool transposed() const { return orientation >= 5; }
  Size2 upright() const { return transposed() ? Size2{stored.width, stored.height} : stored; }
};

/// What a canvas shows of an upright picture. `key` decides all that is random.
View choose_view(Size2 picture, Size2 canvas, Transform transform, uint64_t key);

/// The same for a picture as it is stored.
View choose_view(const Frame& frame, Size2 canvas, Transform transform, uint64_t key);

}  // namespace snug::images
