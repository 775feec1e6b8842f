#pragma once

#include "snug/train/data/dataset.h"

namespace snug {

/// Gets each row's classes, from the top.
using MaskRow = std::function<void(int64_t y, std::span<const int64_t> classes)>;

/// One sample's mask from logits of [samples,classes,height,width], at the size of its upright picture, which was
/// fitted to the input as `resize` says. `Resize::crop` counts as `whole`, as it does for any model that labels each
/// pixel.
void predicted_mask(const Array& logits, int64_t sample, Size2 picture, Resize resize, const MaskRow& take);

}  // namespace snug
