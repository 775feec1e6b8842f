#pragma once

#include <cmath>

#include "snug/ops/axis.h"
#include "snug/ops/portable.h"
#include "snug/runtime/ir/op.h"

namespace snug {

/// FP32 x -> its softmax along an axis, or the logarithm of that. With a second input, (dy, y) -> dx.
class Softmax final : public Op {
 public:
  struct Lines {
    Axis axis;
    bool logarithm;
    float* out;
    const float* in;
    const float* y;  // null in the forward pass

    /// `team` is the threads that share the line: it has a `kSize`, a `lane`, and `sum` and `largest` over its members.
    template <typename Team>
    SNUG_PORTABLE void run(int64_t line, const Team& team) const {
      const int64_t start = line / axis.inner * axis.extent * axis.inner + line % axis.inner;
      const auto for_own = [&](const auto& work) {
        for (int64_t place = team.lane; place < axis.extent; place += Team::kSize) work(start + place * axis.inner);
      };
      typename Team::Sum part = 0;
      if (y) {
        for_own([&](int64_t i) { part += logarithm ? in[i] : in[i] * y[i]; });
        const float total = team.sum(part);
        for_own([&](int64_t i) { out[i] = logarithm ? in[i] - expf(y[i]) * total : y[i] * (in[i] - total); });
        return;
      }
      float largest = -INFINITY;
      for_own([&](int64_t i) { largest = fmaxf(largest, in[i]); });
      largest = team.largest(largest);
      for_own([&](int64_t i) { part += expf(in[i] - largest); });
      const float total = team.sum(part);
      const float shift = logf(total);
      for_own([&](int64_t i) { out[i] = logarithm ? in[i] - largest - shift : expf(in[i] - largest) / total; });
    }
  };

  /// The team of one thread.
  template <typename SumType>
  struct Alone {
    using Sum = SumType;
    static constexpr int kSize = 1;
    int lane = 0;

    constexpr float sum(Sum value) const { return static_cast<float>(value); }
    constexpr float largest(float value) const { return value; }
  };

  Softmax(Axis axis, bool logarithm, bool backward) : axis_(axis), logarithm_(logarithm), backward_(backward) {}

  std::string_view name() const override;
  std::vector<TensorType> infer(Types inputs) const override { return {inputs[0]}; }
  Traits traits() const override { return {.overwrites = {{0, 0}}, .any_order = true}; }
  void gradient(Backprop& step) const override;
  std::optional<TileRecipe> tile(const Node& node, const AxisPart& part) const override;
  SNUG_KERNELS;

  const Axis& axis() const { return axis_; }

 private:
  Lines lines(const Call& call) const;

  Axis axis_;
  bool logarithm_;
  bool backward_;
};

}  // namespace snug
