#pragma once

#include <cmath>

#include "snug/ops/portable.h"
#include "snug/runtime/ir/op.h"

namespace snug {

/// The standard normal distribution at a point. Abramowitz and Stegun's formula 26.2.17 is right to 7.5e-8 and shares
/// its exponential with the density; with erf, a GPU's arithmetic would outlast its memory traffic.
struct NormalAt {
  float density;
  float share_below;

  SNUG_PORTABLE explicit NormalAt(float x) {
#ifdef __CUDA_ARCH__
    density = 0.39894228F * __expf(-0.5F * x * x);
    const float t = __fdividef(1, 1 + 0.2316419F * fabsf(x));
#else
    density = 0.39894228F * std::exp(-0.5F * x * x);
    const float t = 1 / (1 + 0.2316419F * std::abs(x));
#endif
    const float tail =
        density * t * (0.31938153F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
    share_below = x < 0 ? tail : 1 - tail;
  }
};

class Gelu final : public Op {
 public:
  SNUG_PORTABLE static float of(float x) { return x * NormalAt(x).share_below; }

  std::string_view name() const override { return "gelu"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.overwrites = {{0, 0}}}; }
  void gradient(Backprop& step) const override;
  SNUG_KERNELS;
};

/// (dy, x) -> dx
class GeluGradient final : public Op {
 public:
  SNUG_PORTABLE static float of(float dy, float x) {
    const NormalAt normal(x);
    return dy * (normal.share_below + x * normal.density);
  }

  std::string_view name() const override { return "gelu_gradient"; }
  std::vector<TensorType> infer(Types inputs) const override { return {inputs[0]}; }
  Traits traits() const override { return {.overwrites = {{0, 0}, {0, 1}}}; }
  SNUG_KERNELS;
};

}  // namespace snug
