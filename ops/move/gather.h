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

    constexpr void operator()(int64_t at) const { out[at] = scatters ? scattered(at, 0, 1) : gathered(at); }

    constexpr float gathered(int64_t at) const {
      const int64_t row = at / axis.inner;
      if (!(index[at] >= 0 && index[at] < static_cast<float>(axis.extent))) return 0;
      return values[(row / picks * axis.extent + static_cast<int64_t>(index[at])) * axis.inner + at - row * axis.inner];
    }

    /// Each place looks through its line's indices, since adding into places would need atomics. Of `lanes` that share
    /// the search, this is the part of `lane`.
    constexpr float scattered(int64_t at, int lane, int lanes) const {
      const int64_t row = at / axis.inner;
      const int64_t outer = row / axis.extent;
      const auto place = static_cast<float>(row - outer * axis.extent);
      float sum = 0;
      for (int64_t pick = outer * picks + lane; pick < (outer + 1) * picks; pick += lanes) {
        const int64_t from = pick * axis.inner + at - row * axis.inner;
        if (index[from] >= place && index[from] < place + 1) sum += values ? values[from] : 1;
      }
      return sum;
    }
  };

  /// Scatters a whole line, one pick after another. That takes linear time, but needs many lines to fill a GPU.
  struct Line {
    Element of;

    constexpr void operator()(int64_t line) const {
      const Axis& axis = of.axis;
      const int64_t outer = line / axis.inner;
      const int64_t within = line - outer * axis.inner;
      float* sums = of.out + outer * axis.extent * axis.inner + within;
      for (int64_t place = 0; place < axis.extent; ++place) sums[place * axis.inner] = 0;
      for (int64_t pick = outer * of.picks; pick < (outer + 1) * of.picks; ++pick) {
        const int64_t from = pick * axis.inner + within;
        if (of.index[from] >= 0 && of.index[from] < static_cast<float>(axis.extent))
          sums[static_cast<int64_t>(of.index[from]) * axis.inner] += of.values ? of.values[from] : 1;
      }
    }
  };

  Gather(Axis axis, Shape result, bool scatters) : axis_(axis), result_(std::move(result)), scatters_(scatters) {}

  std::string_view name() const override { return scatters_ ? "scatter" : "gather"; }
  std::vector<TensorType> infer(Types /*inputs*/) const override { return {{result_}}; }
  void gradient(Backprop& step) const override;
  Efficiency efficiency(Types inputs, const DeviceProfile& device) const override;
  std::optional<TileRecipe> tile(const Node& node, const AxisPart& part) const override;
  SNUG_KERNELS;

 private:
  Element element(const Call& call) const;
  /// Whether a Line for each line is faster than an Element for each place.
  bool goes_by_lines(int64_t picks, bool gpu) const;

  Axis axis_;
  Shape result_;
  bool scatters_;
};

class Value;

/// `gather` for a caller that watches the indices' range itself. One that is out of range picks 0.
Value gather_unwatched(Value x, int axis, Value index);

}  // namespace snug
