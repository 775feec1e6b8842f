#pragma once

#include <cstdint>

#include "snug/train/data/batch.h"

namespace snug {

/// How a step mixes its batch.
struct Mix {
  float share = 1;  // of a sample's own inputs
  int64_t samples = 0;

  /// Draws the share from Beta(alpha, alpha).
  static Mix draw(float alpha, uint64_t key, int64_t samples);
  int64_t partner(int64_t sample) const { return share == 1 ? sample : samples - 1 - sample; }
  /// One sample of floats or bytes, mixed with its partner.
  std::vector<std::byte> blend(const TensorView& tensor, int64_t sample) const;
};

}  // namespace snug
