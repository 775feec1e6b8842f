#pragma once

#include <array>
#include <functional>
#include <vector>

#include "snug/ops/math.h"
#include "snug/runtime/ir/model.h"

// What models are written with. Names, shapes and formulas are PyTorch's. An op whose inputs do not fit throws an
// InputError that names the scope, the op and the shapes.
namespace snug {

/// A depth, a height and a width. One number means all three.
struct Size3 {
  int64_t depth = 0;
  int64_t height = 0;
  int64_t width = 0;

  constexpr Size3(int64_t all = 0) : depth(all), height(all), width(all) {}
  constexpr Size3(int64_t depth, int64_t height, int64_t width) : depth(depth), height(height), width(width) {}
  bool operator==(const Size3&) const = default;
};

template <typename Size>
struct ConvOptions {
  int64_t channels = 0;
  Size kernel = 1;
  Size stride = 1;
  Size padding = 0;
  Size dilation = 1;
  int64_t groups = 1;
  bool bias = false;
};
using Conv1dOptions = ConvOptions<int64_t>;
using Conv2dOptions = ConvOptions<Size2>;
using Conv3dOptions = ConvOptions<Size3>;
/// For [N,C,L], [N,C,H,W] and [N,C,D,H,W]. They declare "weight", which starts as Kaiming normal over the fan-out, and
/// "bias" if asked.
Value conv1d(const Scope& scope, Value x, const Conv1dOptions& options);
Value conv2d(const Scope& scope, Value x, const Conv2dOptions& options);
Value conv3d(const Scope& scope, Value x, const Conv3dOptions& options);
/// With parameters that the caller declared. `weight` gives the channels and the kernel, and `bias` may be empty.
Value conv1d(Value x, Value weight, Value bias = {}, const Conv1dOptions& options = {});
Value conv2d(Value x, Value weight, Value bias = {}, const Conv2dOptions& options = {});
Value conv3d(Value x, Value weight, Value bias = {}, const Conv3dOptions& options = {});

/// A convolution of each channel alone with the options' window, in the scope "depthwise", and then a 1x1 one with
/// their channels, groups and bias, in "pointwise".
Value depthwise_separable_conv2d(const Scope& scope, Value x, const Conv2dOptions& options);

struct LinearOptions {
  int64_t features = 0;
  bool bias = true;
};
/// Maps the last axis. "weight" and "bias" start uniform within 1 / sqrt(fan-in).
Value linear(const Scope& scope, Value x, const LinearOptions& options);

struct BatchNormOptions {
  float momentum = 0.1F;
  float epsilon = 1e-5F;
};
/// For [N,C] and up to three more axes. Uses the batch's statistics in training, and the running ones in evaluation.
Value batch_norm(const Scope& scope, Value x, const BatchNormOptions& options = {});

template <typename Size>
struct PoolOptionsOf {
  Size kernel = 2;
  Size stride = 0;  // 0 means the kernel's size
  Size padding = 0;
};
using Pool1dOptions = PoolOptionsOf<int64_t>;
using PoolOptions = PoolOptionsOf<Size2>;
using Pool3dOptions = PoolOptionsOf<Size3>;
Value max_pool1d(Value x, const Pool1dOptions& options);
Value max_pool2d(Value x, const PoolOptions& options);
Value max_pool3d(Value x, const Pool3dOptions& options);
/// Padding counts as zeros.
Value avg_pool1d(Value x, const Pool1dOptions& options);
Value avg_pool2d(Value x, const PoolOptions& options);
Value avg_pool3d(Value x, const Pool3dOptions& options);
/// To [N,C,1], [N,C,1,1] and [N,C,1,1,1].
Value global_avg_pool1d(Value x);
Value global_avg_pool2d(Value x);
Value global_avg_pool3d(Value x);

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

  bool operator==(const NormalizeOptions&) const = default;
};
/// (byte / 255 - mean) / deviation for an RGB input of DType::u8, which takes half the device memory of FP16.
Value normalize(Value bytes, const NormalizeOptions& options = {});

struct CrossEntropyOptions {
  int64_t ignored_label = -100;
  /// The share of each label that is spread evenly over all classes.
  float label_smoothing = 0;
  /// One for each class, or none.
  std::vector<float> class_weights;
  /// That of the classes: 1, or -1 for the last, as in a language model's [N,T,C].
  int axis = 1;
};
/// The weighted mean over the whole batch's counted labels, and 0 if they weigh nothing. Takes [N,C] and up to three
/// more axes, with labels of the same shape but for C.
Value cross_entropy(Value logits, Value labels, const CrossEntropyOptions& options = {});

enum class Reduction : uint8_t { mean, sum, none };
/// These take two tensors of one shape.
Value mse_loss(Value prediction, Value target, Reduction reduction = Reduction::mean);
Value binary_cross_entropy_with_logits(Value logits, Value target, Reduction reduction = Reduction::mean);

/// Makes a model of a network from the input "inputs" to the output "logits", with cross-entropy against "labels".
/// Logits with more axes than [N,C] take a label for each position.
Model classifier(const Shape& sample_shape, std::function<Value(const Scope&, Value)> network,
                 DType input_dtype = DType::f32, const CrossEntropyOptions& loss = {});

}  // namespace snug
