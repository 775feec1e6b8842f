#pragma once

#include "snug/ops/conv/slim/launches.h"

namespace snug {

/// Takes a gradient behind a ReLU whose mask was kept as bits, and sums each channel of the result. What makes the
/// gradient can be fused in, so that the wide tensor is written once.
///
/// (dy, [filters], [addend], [mask]) -> (sums, [g]), where g = mask * (dy filters + addend). With no mask there is no
/// fusion either, and no g. The filters are those of a 1x1 convolution, or with no addend those of a depthwise one.
class Gate final : public Op {
 public:
  enum Output { kSums, kGated };

  struct Form {
    bool masked = false;
    bool product = false;
    bool adds = false;
    /// Which of g's pixels the addend's belong to. It has fewer if it comes from a strided shortcut.
    Window addend_pixels;
    std::optional<ConvShape> depthwise;  // in place of `product`

    constexpr int addend_input() const { return product ? 2 : 1; }
  };

  explicit Gate(const Form& form, double flops = 0) : form(form), flops_(flops) {}

  std::string_view name() const override;
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override;
  double flops() const override;
  Efficiency efficiency(Types inputs, const DeviceProfile& device) const override;
  Bytes workspace(Types inputs, const DeviceProfile& device) const override;
  SNUG_KERNELS;
#ifdef SNUG_WITH_CUDA
  std::vector<std::string> cuda_sources(const Call& call, cuda::Context& context) const override;
#endif
  std::optional<mma::slim::Spec> slim_spec(const Call& call, int architecture) const;
  mma::slim::EndingData ending_data(const Call& call) const;

  const Form form;

 private:
  TensorType gated_type(Types inputs) const;
  /// For a depthwise form.
  Convolution ungated() const {
    return {Convolution::Pass::input_gradient, *form.depthwise, form.depthwise->input_shape()};
  }

  double flops_;
};

}  // namespace snug
