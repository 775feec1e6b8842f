#pragma once

#include "snug/ops/axis.h"
#include "snug/runtime/ir/op.h"

namespace snug {

/// (x, index) -> what the indices pick along an axis of x. Scattering, it is (picked, index) -> their sum at each place
/// of x, and with the index alone the count. All are FP32, and an index outside the axis picks nothing.
class Gather final : public Op {
 public:
  /// Writes one element of the result.
  struct Element {
    Axis axis;
    int64_t picks;  // the index's extent
    bool scatters;
    float* out;
    const float* values;
    const float* index;

    constexpr void operator()(int64_t at) const {
      const int64_t row = at / axis.inner;
      const int64_t column = at - row * axis.inner;
      if (!scatters) {
        const bool inside = index[at] >= 0 && index[at] < static_cast<float>(axis.extent);
        out[at] =
            inside ? values[(row / picks * axis.extent + static_cast<int64_t>(index[at])) * axis.inner + column] : 0;
        return;
      }
      // Each place looks through its line's indices, since adding into places would need atomics.
      const int64_t outer = row / axis.extent;
      const auto place = static_cast<float>(row - outer * axis.extent);
      float sum = 0;
      for (int64_t pick = outer * picks; pick < (outer + 1) * picks; ++pick) {
        const int64_t from = pick * axis.inner + column;
        if (index[from] >= place && index[from] < place + 1) sum += values ? values[from] : 1;
      }
      out[at] = sum;
    }
  };

  Gather(Axis axis, Shape result, bool scatters) : axis_(axis), result_(std::move(result)), scatters_(scatters) {}

  std::string_view name() const override { return scatters_ ? "scatter" : "gather"; }
  std::vector<TensorType> infer(Types /*inputs*/) const override { return {{result_}}; }
  void gradient(Backprop& step) const override;
  SNUG_KERNELS;

 private:
  Element element(const Call& call) const;

  Axis axis_;
  Shape result_;
  bool scatters_;
};

}  // namespace snug
