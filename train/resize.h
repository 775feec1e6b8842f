#pragma once

#include <span>

#include "snug/runtime/shape.h"

namespace snug {

/// Resizes one plane as torchvision does: bilinear, and antialiased where it shrinks.
void resize_plane(std::span<const float> source, Size2 from, std::span<float> target, Size2 to);

}  // namespace snug
