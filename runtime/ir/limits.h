#pragma once

#include <cstdint>

// What snug accepts from files and models. docs/testing.md lists these.
namespace snug {

/// Of a tensor. Far past any device, and small enough that sums of sizes cannot overflow.
inline constexpr int64_t kMostElements = int64_t{1} << 42;
inline constexpr int64_t kMostClasses = int64_t{1} << 24;
/// Of steps and the like: exact as a double, and safe to count on from.
inline constexpr int64_t kMostCount = int64_t{1} << 53;
/// Of a graph, with its gradients.
inline constexpr int64_t kMostOps = int64_t{1} << 17;
/// Of an elementwise op's formula.
inline constexpr int kDeepestFormula = 1000;

/// More than any phone takes. A small file can claim any size, and some kinds are unpacked whole.
inline constexpr int64_t kMostPixels = int64_t{1} << 28;
inline constexpr int64_t kMostImageSide = 1'000'000;

constexpr bool is_image_size(int64_t height, int64_t width) {
  return height >= 1 && width >= 1 && height <= kMostImageSide && width <= kMostImageSide &&
         height * width <= kMostPixels;
}

}  // namespace snug
