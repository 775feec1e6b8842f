#pragma once

#include <functional>

#include "snug/ops/conv/slim/launches.h"

namespace snug {

/// A convolution that takes the batch statistics of its output as it stores it, so that nothing reads it again for
/// them.
///
/// (x, filters, piece) -> (mean, biased variance, y)
class MeasuredConvolution final : public Op {
 public:
  enum Output { kMean, kVariance, kY };

  /// Whether one of snug's own kernels can. The libraries' cannot do so deterministically on every card.
  static bool takes(const Convolution& convolution, DType dtype, int architecture);

  explicit MeasuredConvolution(const Convolution& convolution) : convolution_(convolution) {}

  std::string_view name() const override;
  std::vector<TensorType> infer(Types inputs) const override;
  double flops() const override { return convolution_.flops(); }
  Efficiency efficiency(Types inputs, const DeviceProfile& device) const override {
    return convolution_.efficiency(inputs, device);
  }
  Bytes workspace(Types inputs, const DeviceProfile& device) const override;
  std::string obstacle(const DeviceProfile& device) const override { return convolution_.obstacle(device); }
  SNUG_KERNELS;
#ifdef SNUG_WITH_CUDA
  std::vector<std::string> cuda_sources(const Call& call, cuda::Context& context) const override;
  /// What `run_cuda` sets against a convolution and its statistics apart. Empty if this card has no such kernel.
  std::function<void(const Call&)> kernel_for_both(const Call& call, cuda::Context& context) const;
#endif
  std::optional<mma::slim::Spec> slim_spec(const Call& call, int architecture) const;
  static mma::slim::EndingData ending_data(const Call& call);

 private:
  static Call convolving(const Call& call);
  static Call measuring(const Call& call);

  Convolution convolution_;
};

}  // namespace snug
