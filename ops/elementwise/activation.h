#pragma once

#include <cmath>

namespace snug {

/// A clamp that kernels apply on the way: none, ReLU or ReLU6. NaN goes through, so that a failed forward pass shows in
/// the loss.
struct Activation {
  float floor = -INFINITY;
  float ceiling = INFINITY;

  static constexpr Activation relu(float ceiling = INFINITY) { return {0, ceiling}; }

  constexpr explicit operator bool() const { return floor == 0; }
  constexpr float operator()(float x) const {
    const float raised = x < floor ? floor : x;  // nvcc would branch for one nested choice
    return raised > ceiling ? ceiling : raised;
  }
  /// Whether the gradient passes at this input, or equally at this output.
  constexpr bool passes(float x) const { return !(x <= floor || x >= ceiling); }
};

/// For a variance that rounding made negative. NaN goes through.
constexpr float rectify(float x) { return x < 0 ? 0 : x; }

}  // namespace snug
