#pragma once

#include <algorithm>

#include "snug/runtime/ir/op.h"

// Resizing and padding are one op: along each axis, an output position blends at most two input positions.
namespace snug {

struct AxisMap {
  enum class Rule : uint8_t { linear, nearest, constant, replicate, reflect };

  /// `share` of `high` and the rest of `low`. Both are -1 in a constant border.
  struct Blend {
    int low = 0;
    int high = 0;
    float share = 0;

    /// How much of the input `position` it takes.
    constexpr float weight(int position) const { return position == low ? 1 - share : position == high ? share : 0; }
  };
  struct Span {
    int first = 0;
    int last = 0;
  };

  Rule rule = Rule::nearest;
  int input = 1;
  int output = 1;
  // The output position `at` lies at the input's `scale * at + offset`.
  float scale = 1;
  float offset = 0;
  // Where a tile starts in the whole output and input. Its positions are worked out there, so they round as untiled.
  int first_output = 0;
  int first_input = 0;

  constexpr bool blends() const { return rule == Rule::linear; }
  constexpr bool resizes() const { return blends() || rule == Rule::nearest; }
  constexpr bool identity() const {
    return input == output && offset == 0 && first_output == first_input && (scale == 1 || scale == 0);
  }
  constexpr float position_of(int at) const {
    return scale * static_cast<float>(at + first_output) + offset - static_cast<float>(first_input);
  }

  constexpr Blend linear_sources(int at) const {
    const float exact = position_of(at);
    const int low = std::min(static_cast<int>(exact), input - 1);
    return {low, std::min(low + 1, input - 1), exact > 0 && low < input - 1 ? exact - static_cast<float>(low) : 0};
  }
  constexpr Blend sources(int at) const {
    if (blends()) return linear_sources(at);
    const int end = input - 1;
    int only = static_cast<int>(position_of(at));
    if (only < 0) only = rule == Rule::constant ? -1 : rule == Rule::reflect ? -only : 0;
    if (only > end) only = rule == Rule::constant ? -1 : rule == Rule::reflect ? 2 * end - only : end;
    return {only, only, 0};
  }

  /// A span of the output that holds all the readers of these input positions. Gradients gather over it.
  constexpr Span readers(Span positions) const {
    Span span{0, output - 1};
    if (scale == 0) return span;
    const auto reaching = [&](int place) {
      return static_cast<int>((static_cast<float>(place + first_input) - offset) / scale) - first_output;
    };
    // A mirror image may be in the output, at a position's negative or as far past the end.
    const int end = input - 1;
    const bool mirrored_before = rule == Rule::reflect && reaching(-positions.first) >= 0;
    const bool mirrored_after = rule == Rule::reflect && reaching(2 * end - positions.last) < output;
    if (positions.first > 0 && !mirrored_before) span.first = std::max(0, reaching(positions.first - 1));
    if (positions.last < end && !mirrored_after) span.last = std::min(span.last, reaching(positions.last + 1) + 1);

    const auto misses = [&](int at) { return sources(at).high < positions.first || sources(at).low > positions.last; };
    while (span.first <= span.last && misses(span.first)) ++span.first;
    while (span.first < span.last && misses(span.last)) --span.last;
    return span;
  }
};

struct ImageMap {
  AxisMap y;
  AxisMap x;
  float border = 0;

  constexpr bool resizes() const { return y.resizes(); }
};

/// (x, [addend]) -> x under the map, plus the addend.
class Resample final : public Op {
 public:
  Resample(const ImageMap& map, bool adds) : map(map), adds(adds) {}

  std::string_view name() const override { return !map.resizes() ? "pad" : adds ? "resize_add" : "resize"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override;
  void gradient(Backprop& step) const override;
  std::optional<TileRecipe> tile(const Node& node, const AxisPart& part) const override;
  SNUG_KERNELS;

  const ImageMap map;
  const bool adds;
};

/// dy -> dx along one axis, which is 2 or 3. Taking the axes in turn reads a large dy about once, not four times.
class ResampleGradient final : public Op {
 public:
  ResampleGradient(const AxisMap& map, int axis) : map_(map), axis_(axis) {}

  std::string_view name() const override { return map_.resizes() ? "resize_gradient" : "pad_gradient"; }
  std::vector<TensorType> infer(Types inputs) const override;
  SNUG_KERNELS;

 private:
  /// The elements from one position of the axis to the next.
  int64_t pitch(const TensorType& image) const { return image.channels() * (axis_ == 2 ? image.shape[3] : 1); }

  AxisMap map_;
  int axis_;
};

}  // namespace snug
