#pragma once

#include <array>
#include <functional>
#include <vector>

#include "snug/ops/math.h"
#include "snug/runtime/ir/model.h"

// What models are written with. Names, shapes and formulas are PyTorch's. An op whose inputs do not fit throws an
// InputError that names the scope, the op and the shapes.
namespace snug {

struct Conv2dOptions {
  int64_t channels = 0;
  Size2 kernel = 1;
  Size2 stride = 1;
  Size2 padding = 0;
  Size2 dilation = 1;
  int64_t groups = 1;
  bool bias = false;
};
/// Declares "weight", which starts as Kaiming normal over the fan-out, and "bias" if asked.
Value conv2d(const Scope& scope, Value x, const Conv2dOptions& options);

/// A convolution of each channel alone with the options' window, in the scope "depthwise", and then a 1x1 one with
/// their channels, groups and bias, in "pointwise".
Value depthwise_separable_conv2d(const Scope& scope, Value x, const Conv2dOptions& options);

struct LinearOptions {
  int64_t features = 0;
  bool bias = true;
};
/// Maps the last axis of a tensor of rank 2 or 3. "weight" and "bias" start uniform within 1 / sqrt(fan-in).
Value linear(const Scope& scope, Value x, const LinearOptions& options);

struct BatchNormOptions {
  float momentum = 0.1F;
  float epsilon = 1e-5F;
};
/// For [N,C] or [N,C,H,W]. Uses the batch's statistics in training, and the running ones in evaluation.
Value batch_norm(const Scope& scope, Value x, const BatchNormOptions& options = {});

struct PoolOptions {
  Size2 kernel = 2;
  Size2 stride = 0;  // 0 means the kernel's size
  Size2 padding = 0;
};
Value max_pool2d(Value x, const PoolOptions& options);
/// Padding counts as zeros.
Value avg_pool2d(Value x, const PoolOptions& options);
/// [N,C,H,W] to [N,C,1,1].
Value global_avg_pool2d(Value x);

Value relu(Value x);
Value relu6(Value x);
/// Zeroes a share `rate` of the elements in training, and scales the rest up.
Value dropout(const Scope& scope, Value x, float rate);

/// [N, ...] to [N, the rest].
Value flatten(Value x);
/// To FP32, FP16 or BF16.
Value cast(Value x, DType dtype);

/// The defaults are ImageNet's.
struct NormalizeOptions {
  std::array<float, 3> mean{0.485F, 0.456F, 0.406F};
  std::array<float, 3> deviation{0.229F, 0.224F, 0.225F};
};
/// (byte / 255 - mean) / deviation for an RGB input of DType::u8, which takes half the device memory of FP16.
Value normalize(Value bytes, const NormalizeOptions& options = {});

struct CrossEntropyOptions {
  int64_t ignored_label = -100;
  /// The share of each label that is spread evenly over all classes.
  float label_smoothing = 0;
  /// One for each class, or none.
  std::vector<float> class_weights;
};
/// The weighted mean over the whole batch's counted labels, and 0 if they weigh nothing. Takes [N,C] with [N], or
/// [N,C,H,W] with [N,H,W].
Value cross_entropy(Value logits, Value labels, const CrossEntropyOptions& options = {});

enum class Reduction : uint8_t { mean, sum, none };
/// These take two tensors of one shape.
Value mse_loss(Value prediction, Value target, Reduction reduction = Reduction::mean);
Value binary_cross_entropy_with_logits(Value logits, Value target, Reduction reduction = Reduction::mean);

/// Makes a model of a network from the input "inputs" to the output "logits", with cross-entropy against "labels".
/// Logits of [N,C,H,W] take a label for each pixel.
Model classifier(const Shape& sample_shape, std::function<Value(const Scope&, Value)> network,
                 DType input_dtype = DType::f32, const CrossEntropyOptions& loss = {});

}  // namespace snug
