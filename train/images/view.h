#pragma once

#include "snug/train/images.h"
#include "snug/train/resize.h"

namespace snug::images {

struct Transform {
  Augment augment = Augment::none;
  Resize resize = Resize::crop;
  double least_crop = ImageOptions().least_crop;
};

/// What a canvas shows of an upright picture. `key` decides all that is random.
View choose_view(Size2 picture, Size2 canvas, Transform transform, uint64_t key);

/// The same for a picture that is stored as an EXIF orientation, from 1 to 8, says.
View choose_view(Size2 stored, int orientation, Size2 canvas, Transform transform, uint64_t key);

}  // namespace snug::images
