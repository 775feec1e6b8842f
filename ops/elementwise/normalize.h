#pragma once

#include <array>

#include "snug/runtime/ir/op.h"

namespace snug {

/// Bytes of an RGB image -> (byte / 255 - mean) / deviation, by channel.
class Normalize final : public Op {
 public:
  struct Rule {
    std::array<float, 3> scale;
    std::array<float, 3> shift;

    constexpr float apply(int channel, float byte) const {
      // Chosen, not indexed, so that a GPU keeps the constants out of local memory.
      const auto of = [&](const std::array<float, 3>& by) {
        return channel == 0 ? by[0] : channel == 1 ? by[1] : by[2];
      };
      return byte * of(scale) + of(shift);
    }
  };

  Normalize(const Rule& rule, DType dtype) : rule_(rule), dtype_(dtype) {}

  std::string_view name() const override { return "normalize"; }
  std::vector<TensorType> infer(Types inputs) const override;
  SNUG_KERNELS;

 private:
  Rule rule_;
  DType dtype_;
};

}  // namespace snug
