#include "snug/ops/conv/pool.h"

#include <algorithm>

#include "snug/ops/conv/spatial.h"
#include "snug/ops/reduce/batch_sums.h"

namespace snug {
namespace {

constexpr int kByteValues = 256;

WindowAxis untouched(int length) { return {length, length}; }

// The first of two maxima that make up a window longer than a byte can number. `axis` becomes the second.
WindowAxis split_off(WindowAxis& axis) {
  int block = axis.padding > 0 ? 1 : kByteValues;
  while (axis.kernel % block != 0 || axis.stride % block != 0) --block;
  WindowAxis first{axis.input, axis.input / block, block, block};
  if (block == 1) {
    first = {axis.input, 0, kByteValues, 1, std::min(axis.padding, kByteValues / 2)};
    first.output = axis.input + 2 * first.padding - kByteValues + 1;
  }
  axis = {first.output, axis.output, (axis.kernel - first.kernel) / block + 1, axis.stride / block,
          axis.padding - first.padding};
  return first;
}

Value pool_image(Pool::Kind kind, Value x, WindowAxis down, WindowAxis across) {
  const Window window{x.shape()[0], down, across};
  if (kind == Pool::Kind::average || window.taps() <= kByteValues) return emit(Pool(kind, window), {x});

  // A byte cannot number this window's taps, but a maximum can be taken in parts.
  while (across.kernel > kByteValues) x = pool_image(kind, x, untouched(down.input), split_off(across));
  if (!across.pointwise()) x = pool_image(kind, x, untouched(down.input), across);
  while (down.kernel > kByteValues) x = pool_image(kind, x, split_off(down), untouched(across.output));
  return down.pointwise() ? x : pool_image(kind, x, down, untouched(across.output));
}

template <typename Size>
Value pool(Pool::Kind kind, Value x, const PoolOptionsOf<Size>& options) {
  constexpr int kSides = kSidesOf<Size>;
  const std::string name = fmt::format("{}_pool{}d", kind == Pool::Kind::max ? "max" : "avg", kSides);
  const std::array<WindowAxis, 3> axes = checked("", name, {x}, [&] {
    expect_sides(type_of(x), kSides);
    const Size stride = options.stride == Size(0) ? options.kernel : options.stride;
    const auto slid = slide_axes(x.shape(), lifted(options.kernel, 1), lifted(stride, 1), lifted(options.padding, 0));
    for (const WindowAxis& axis : slid) {
      if (2 * axis.padding > axis.kernel)
        reject("a padding of {} is more than half of the kernel's {}", axis.padding, axis.kernel);
    }
    return slid;
  });
  x = whole(x, name);
  if (kSides < 3) {
    const Shape result = with_sides(x.shape()[0], x.shape()[1], {1, axes[1].output, axes[2].output}, kSides);
    return reshape(pool_image(kind, as_image(x), axes[1], axes[2]), result);
  }
  // With the width first, the first of equal maxima wins, as it would in one pass.
  const auto unless_pointwise = [&](Value image, const WindowAxis& down, const WindowAxis& across) {
    return down.pointwise() && across.pointwise() ? image : pool_image(kind, image, down, across);
  };
  const int rows = axes[0].input * axes[1].input;
  return along_each_side(
      x, [&](Value image) { return unless_pointwise(image, untouched(rows), axes[2]); },
      [&](Value image) { return unless_pointwise(image, axes[0], axes[1]); });
}

template <int Sides>
Value global_avg_pool(Value x) {
  checked("", fmt::format("global_avg_pool{}d", Sides), {x}, [&] { expect_sides(type_of(x), Sides); });
  return reshape(global_avg_pool2d(as_image(x)), with_sides(x.shape()[0], x.shape()[1], 1, Sides));
}

}  // namespace

std::vector<TensorType> Pool::infer(Types inputs) const {
  const Shape shape{window.samples, inputs[0].channels(), window.y.output, window.x.output};
  if (kind == Kind::average) return {{shape, inputs[0].dtype}};
  return {{shape, inputs[0].dtype}, {shape, DType::u8}};
}

void Pool::gradient(Backprop& step) const {
  std::vector<Value> inputs{step.gradient()};
  if (kind == Kind::max) inputs.push_back(step.output(1));
  step.set(0, emit(PoolGradient(kind, window), inputs, step.scope()));
}

std::optional<TileRecipe> Pool::tile(const Node& /*node*/, const AxisPart& part) const {
  Window smaller = window;
  if (part.axis == 0) smaller.samples = part.stretch.count;
  if (part.axis < 2) return TileRecipe{std::make_shared<Pool>(kind, smaller), {part}};
  WindowAxis& axis = part.axis == 2 ? smaller.y : smaller.x;
  const WindowTile own = window_tile(axis, part.stretch);
  axis = own.axis;
  return TileRecipe{std::make_shared<Pool>(kind, smaller), {{part.axis, own.input}}, own.output};
}

std::vector<TensorType> PoolGradient::infer(Types inputs) const {
  return {{{window.samples, inputs[0].channels(), window.y.input, window.x.input}, inputs[0].dtype}};
}

Value max_pool1d(Value x, const Pool1dOptions& options) { return pool(Pool::Kind::max, x, options); }
Value max_pool2d(Value x, const PoolOptions& options) { return pool(Pool::Kind::max, x, options); }
Value max_pool3d(Value x, const Pool3dOptions& options) { return pool(Pool::Kind::max, x, options); }

Value avg_pool1d(Value x, const Pool1dOptions& options) { return pool(Pool::Kind::average, x, options); }
Value avg_pool2d(Value x, const PoolOptions& options) { return pool(Pool::Kind::average, x, options); }
Value avg_pool3d(Value x, const Pool3dOptions& options) { return pool(Pool::Kind::average, x, options); }

Value global_avg_pool1d(Value x) { return global_avg_pool<1>(x); }
Value global_avg_pool3d(Value x) { return global_avg_pool<3>(x); }

}  // namespace snug
