#pragma once

#include <vector>

#include "snug/ops/ops.h"

// The ops of dense prediction. Names, shapes and formulas are PyTorch's.
namespace snug {

/// `linear`, `bilinear` and `trilinear` are one mode, under PyTorch's name for each number of sides.
enum class Interpolation : uint8_t { bilinear = 0, nearest = 1, linear = bilinear, trilinear = bilinear };

template <typename Size>
struct ResizeOptionsOf {
  Size size{};
  Interpolation mode = Interpolation::linear;
  /// Not for nearest: lines up the centres of the corner pixels, rather than their outer edges.
  bool align_corners = false;
};
using Resize1dOptions = ResizeOptionsOf<int64_t>;
using ResizeOptions = ResizeOptionsOf<Size2>;
using Resize3dOptions = ResizeOptionsOf<Size3>;
/// PyTorch's `interpolate` to a size, larger or smaller, without antialiasing. For [N,C,L], [N,C,H,W] and [N,C,D,H,W].
Value resize1d(Value x, const Resize1dOptions& options);
Value resize(Value x, const ResizeOptions& options);
Value resize3d(Value x, const Resize3dOptions& options);

enum class Border : uint8_t { constant, replicate, reflect };

/// A negative amount crops.
struct PadOptions {
  int64_t left = 0;
  int64_t right = 0;
  int64_t top = 0;
  int64_t bottom = 0;
  Border mode = Border::constant;
  float value = 0;
};
/// For [N,C,H,W].
Value pad(Value x, const PadOptions& options);

/// Along any axis but the samples'. Parts of different types are widened.
Value concat(const std::vector<Value>& parts, int axis = 1);

template <typename Size>
struct ConvTransposeOptions {
  int64_t channels = 0;
  Size kernel = 1;
  Size stride = 1;
  Size padding = 0;
  Size output_padding = 0;  // less than the stride
  Size dilation = 1;
  int64_t groups = 1;
  bool bias = false;
};
using ConvTranspose1dOptions = ConvTransposeOptions<int64_t>;
using ConvTranspose2dOptions = ConvTransposeOptions<Size2>;
using ConvTranspose3dOptions = ConvTransposeOptions<Size3>;
/// They declare "weight", of shape [input channels, channels / groups, the kernel's sides], and "bias" if asked. Both
/// start as PyTorch's do.
Value conv_transpose1d(const Scope& scope, Value x, const ConvTranspose1dOptions& options);
Value conv_transpose2d(const Scope& scope, Value x, const ConvTranspose2dOptions& options);
Value conv_transpose3d(const Scope& scope, Value x, const ConvTranspose3dOptions& options);

struct GroupNormOptions {
  int64_t groups = 32;
  float epsilon = 1e-5F;
};
/// For [N,C] and up to three more axes. Declares "weight" and "bias". Each sample has its own statistics, so the batch
/// splits freely. With as many groups as channels it is instance norm.
Value group_norm(const Scope& scope, Value x, const GroupNormOptions& options = {});

}  // namespace snug
