#pragma once

#include "snug/ops/conv/slim/launches.h"
#include "snug/ops/linear/matrix_product.h"
#include "snug/ops/linear/two_products.h"
#include "snug/ops/norm/batch_norm.h"

// A widening 1x1 convolution folded into its batch norm. The convolution's output never exists, in either direction,
// because its statistics follow from the covariance S of the narrow, centred input X. docs/fold.md has the algebra.
namespace snug {

struct FoldShape {
  int64_t inputs = 0;
  int64_t outputs = 0;
  int64_t sample_rows = 0;
  float epsilon = 0;

  constexpr float rows(const PieceInfo& piece) const { return static_cast<float>(piece.samples * sample_rows); }
};

/// Works out the batch norm's statistics, and the filters A and bias that apply both layers in one product.
class FoldFilters final : public Op {
 public:
  enum Input { kWeightedGram /* W X'X */, kWeight, kGamma, kBeta, kInputMean, kPivot, kPiece };
  enum Output { kMean, kVariance, kFilters, kBias, kWeightedCovariance /* W S */ };

  FoldFilters(const FoldShape& shape, DType dtype) : shape(shape), dtype_(dtype) {}

  std::string_view name() const override { return "fold_filters"; }
  std::vector<TensorType> infer(Types inputs) const override;
  SNUG_KERNELS;

  const FoldShape shape;

 private:
  DType dtype_;
};

/// y = relu(X A' + bias + residual), and with a ReLU its mask. The inputs from kWeight to kWeightedCovariance serve
/// only the gradient rule, which covers the whole fold.
class FoldedConvolution final : public Op {
 public:
  enum Input { kX, kFilters, kBias, kWeight, kGamma, kBeta, kInputMean, kVariance, kWeightedCovariance, kResidual };

  FoldedConvolution(const FoldShape& shape, const NormForm& form, int64_t rows)
      : shape_(shape), form_(form), rows_(rows) {}

  std::string_view name() const override { return "folded_conv2d"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override;
  void gradient(Backprop& step) const override;
  double flops() const override {
    return 2 * static_cast<double>(rows_) * static_cast<double>(shape_.inputs * shape_.outputs);
  }
  Bytes workspace(Types /*inputs*/, const DeviceProfile& device) const override {
    return device.gpu ? kLeastProductWorkspace : 0;
  }
  SNUG_KERNELS;
#ifdef SNUG_WITH_CUDA
  std::vector<std::string> cuda_sources(const Call& call, cuda::Context& context) const override;
#endif
  std::optional<mma::slim::Spec> slim_spec(const Call& call, int architecture) const;
  mma::slim::EndingData ending_data(const Call& call) const;

 private:
  FoldShape shape_;
  NormForm form_;
  int64_t rows_;
};

/// The gradients of W and gamma, and diag(b) W, from which B follows.
class FoldWeightGradient final : public Op {
 public:
  enum Input { kCross /* g'X */, kSums, kWeight, kGamma, kInputMean, kVariance, kWeightedCovariance, kPiece };
  enum Output { kDweight, kDgamma, kSlopedWeight };

  explicit FoldWeightGradient(const FoldShape& shape) : shape_(shape) {}

  std::string_view name() const override { return "fold_weight_gradient"; }
  std::vector<TensorType> infer(Types inputs) const override {
    return {inputs[kWeight], inputs[kGamma], inputs[kCross]};
  }
  SNUG_KERNELS;

 private:
  FoldShape shape_;
};

/// Rounds B for the product, each column scaled into FP16's range, and works out dX's constant from the rounded values.
class FoldCorrection final : public Op {
 public:
  enum Input { kCorrection /* B */, kFilters, kSums, kInputMean, kPiece };
  enum Output { kRounded, kScales, kConstant };

  /// The power of two that a column with this largest magnitude is divided by.
  static constexpr float column_scale(float largest) {
    constexpr uint32_t kExponent = 0x7f800000;
    const auto power = __builtin_bit_cast(float, __builtin_bit_cast(uint32_t, largest) & kExponent);
    return power > 0 ? 8 * power : 1;
  }

  explicit FoldCorrection(const FoldShape& shape) : shape_(shape) {}

  std::string_view name() const override { return "fold_correction"; }
  std::vector<TensorType> infer(Types inputs) const override;
  SNUG_KERNELS;

 private:
  FoldShape shape_;
};

/// dX = g A + (X B) * scales + constant, and zero in the padding.
class FoldInputGradient final : public Op {
 public:
  enum Input { kGated, kFilters, kX, kRounded, kScales, kConstant, kPiece };

  FoldInputGradient(const FoldShape& shape, int64_t rows) : shape_(shape), rows_(rows) {}

  std::string_view name() const override { return "fold_input_gradient"; }
  std::vector<TensorType> infer(Types inputs) const override { return {inputs[kX]}; }
  double flops() const override {
    return 2 * static_cast<double>(rows_) * static_cast<double>(shape_.inputs * (shape_.inputs + shape_.outputs));
  }
  Bytes workspace(Types /*inputs*/, const DeviceProfile& device) const override {
    return device.gpu ? kLeastProductWorkspace : 0;
  }
  SNUG_KERNELS;
#ifdef SNUG_WITH_CUDA
  std::vector<std::string> cuda_sources(const Call& call, cuda::Context& context) const override;
#endif
  static TwoProducts products(const Call& call);

 private:
  FoldShape shape_;
  int64_t rows_;
};

}  // namespace snug
