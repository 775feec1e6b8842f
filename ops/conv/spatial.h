#pragma once

#include <array>
#include <type_traits>

#include "snug/ops/checks.h"
#include "snug/ops/conv/window.h"
#include "snug/ops/ops.h"
#include "snug/runtime/ir/tile.h"

// Signals [N,C,L] and volumes [N,C,D,H,W] run through the ops for images, as views of the same channels-last data.
namespace snug {

/// A signal as [N,C,1,L], a volume as [N,C,D*H,W], and anything else as it is.
Value as_image(Value x);

/// Throws InputError unless it holds floats, and has this many axes behind its samples and channels.
void expect_sides(const TensorType& type, int sides);
/// The same for any number of them from 0 to 3.
void expect_channels(const TensorType& type);

/// An option or an extent of any number of sides as one of three. The leading sides that it lacks are `missing`.
constexpr Size3 lifted(int64_t size, int64_t missing) { return {missing, missing, size}; }
constexpr Size3 lifted(Size2 size, int64_t missing) { return {missing, size.height, size.width}; }
constexpr Size3 lifted(Size3 size, int64_t /*missing*/) { return size; }
template <typename Size>
constexpr int kSidesOf = std::is_same_v<Size, Size3>   ? 3
                         : std::is_same_v<Size, Size2> ? 2
                                                       : 1;

/// The extents behind the first two, and the other way round.
Size3 sides_of(const Shape& shape);
Shape with_sides(int64_t samples, int64_t channels, Size3 size, int sides);

/// `slide` along the depth, the height and the width.
std::array<WindowAxis, 3> slide_axes(const Shape& shape, Size3 kernel, Size3 stride, Size3 padding, Size3 dilation = 1);

/// A window over a stretch of its input, and the stretch of its output that it then has.
struct WindowTile {
  WindowAxis axis;
  Stretch input;
  Stretch output;
};
/// One whose output, or with `transposed` whose input, is right all over `wanted`. Its padding is the same at both
/// ends, as cuDNN's is, so it may reach further.
WindowTile window_tile(const WindowAxis& whole, Stretch wanted, bool transposed = false);

/// Applies a separable op to a volume: `along_width` gets it as [N,C,D*H,W], and then `along_rest` as [N,W*C,D,H].
Value along_each_side(Value x, const std::function<Value(Value)>& along_width,
                      const std::function<Value(Value)>& along_rest);

}  // namespace snug
