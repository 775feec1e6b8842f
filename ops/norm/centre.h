#pragma once

#include "snug/ops/conv/window.h"
#include "snug/ops/norm/batch_norm.h"
#include "snug/runtime/random.h"

namespace snug {

/// Shifts each channel to about mean 0 for a fold, whose sums would otherwise cancel. The batch norm behind the fold
/// removes any shift, so the gradient ignores it. It can take a strided convolution's pixels, or apply the batch norm
/// and ReLU before it, on the way.
///
/// (x, piece) or (NormInput..., piece) -> (X, the mean of X as stored, the pivot taken off). X is zero in the padding.
class Centre final : public Op {
 public:
  enum Output { kCentred, kMean, kPivot };

  /// The pivot is the mean of this many rows.
  static constexpr int kPivotRows = 1024;
  static constexpr int64_t pivot_row(int index, int64_t rows) {
    return static_cast<int64_t>((random_bits(0, index) >> 44) * rows >> 20);
  }

  /// `pixels` has a 1x1 kernel.
  Centre(const Window& pixels, std::optional<NormForm> norm) : pixels_(pixels), norm_(norm) {}

  std::string_view name() const override { return norm_ ? "batch_norm_centre" : "centre"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.overwrites = {{0, 0}}, .picks = true}; }
  void gradient(Backprop& step) const override;
  Bytes workspace(Types inputs, const DeviceProfile& device) const override;
  SNUG_KERNELS;

 private:
  Window pixels_;
  std::optional<NormForm> norm_;
};

}  // namespace snug
