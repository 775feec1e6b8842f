#include "snug/ops/conv/resample.h"

#include "snug/ops/conv/spatial.h"
#include "snug/ops/dense.h"
#include "snug/ops/reduce/batch_sums.h"

namespace snug {
namespace {

using Rule = AxisMap::Rule;

// FP32 positions are good to a fraction of a pixel up to here.
constexpr int64_t kLongestSide = 1 << 20;

int side(int64_t length) {
  if (length < 1 || length > kLongestSide) reject("a side of {} is outside 1 to {}", length, kLongestSide);
  return static_cast<int>(length);
}

template <typename Options>
AxisMap resized_axis(int64_t input, int64_t output, const Options& options) {
  AxisMap axis{options.mode == Interpolation::nearest ? Rule::nearest : Rule::linear, side(input), side(output)};
  if (options.align_corners) {
    axis.scale = output > 1 ? static_cast<float>(input - 1) / static_cast<float>(output - 1) : 0;
  } else {
    axis.scale = static_cast<float>(input) / static_cast<float>(output);
    if (axis.rule == Rule::linear) axis.offset = (axis.scale - 1) / 2;
  }
  return axis;
}

AxisMap padded_axis(int64_t input, int64_t before, int64_t after, Border mode) {
  for (const int64_t amount : {before, after}) {
    if (amount < -input || amount > kLongestSide) reject("cannot pad a side of {} by {}", input, amount);
    if (mode == Border::reflect && amount >= input) reject("a side of {} is too short to reflect {}", input, amount);
  }
  const Rule rule = mode == Border::constant  ? Rule::constant
                    : mode == Border::reflect ? Rule::reflect
                                              : Rule::replicate;
  return {rule, side(input), side(input + before + after), 1, -static_cast<float>(before)};
}

Value resample(Value x, const ImageMap& map) {
  return map.y.identity() && map.x.identity() ? x : emit(Resample(map, false), {x});
}

template <typename Size>
Value resize_sides(const char* name, Value x, const ResizeOptionsOf<Size>& options) {
  constexpr int kSides = kSidesOf<Size>;
  const Size3 to = lifted(options.size, 1);
  const std::array<AxisMap, 3> axes = checked("", name, {x}, [&] {
    expect_sides(type_of(x), kSides);
    if (options.align_corners && options.mode == Interpolation::nearest) reject("align_corners is not for nearest");
    const Size3 from = sides_of(x.shape());
    side(from.depth * from.height);
    return std::array{resized_axis(from.depth, to.depth, options), resized_axis(from.height, to.height, options),
                      resized_axis(from.width, to.width, options)};
  });
  if (kSides < 3)
    return reshape(resample(as_image(x), {axes[1], axes[2]}), with_sides(x.shape()[0], x.shape()[1], to, kSides));
  const int rows = axes[0].input * axes[1].input;
  return along_each_side(
      x,
      [&](Value image) {
        return resample(image, {{axes[2].rule, rows, rows}, axes[2]});
      },
      [&](Value image) {
        return resample(image, {axes[0], axes[1]});
      });
}

}  // namespace

std::vector<TensorType> Resample::infer(Types inputs) const {
  return {{{inputs[0].shape[0], inputs[0].channels(), map.y.output, map.x.output}, inputs[0].dtype}};
}

Traits Resample::traits() const {
  Traits traits{
      .linearity = map.border == 0 ? Linearity::all_inputs : Linearity::none, .any_float = !adds, .spatial = true};
  if (adds) traits.overwrites.push_back({0, 1});
  return traits;
}

void Resample::gradient(Backprop& step) const {
  Value dx = step.gradient();
  if (!map.y.identity()) dx = emit(ResampleGradient(map.y, 2), {dx}, step.scope());
  if (!map.x.identity()) dx = emit(ResampleGradient(map.x, 3), {dx}, step.scope());
  step.set(0, dx);
  if (adds) step.set(1, step.gradient());
}

std::optional<TileRecipe> Resample::tile(const Node& node, const AxisPart& part) const {
  TileRecipe tile{.inputs = std::vector(node.inputs.size(), part)};
  if (part.axis < 2) return tile;
  ImageMap smaller = map;
  AxisMap& axis = part.axis == 2 ? smaller.y : smaller.x;
  // The place itself, clamped, keeps a border in the tile wherever the tile looks past it.
  int first = axis.input - 1;
  int last = 0;
  for (auto at = static_cast<int>(part.stretch.first); at < part.stretch.end(); ++at) {
    const int nearest = std::clamp(static_cast<int>(axis.position_of(at)), 0, axis.input - 1);
    const AxisMap::Blend sources = axis.sources(at);
    first = std::min(first, sources.low < 0 ? nearest : std::min(nearest, sources.low));
    last = std::max({last, nearest, sources.high});
  }
  axis.input = last - first + 1;
  axis.output = static_cast<int>(part.stretch.count);
  axis.first_input += first;
  axis.first_output += static_cast<int>(part.stretch.first);
  tile.op = std::make_shared<Resample>(smaller, adds);
  tile.inputs[0].stretch = {first, axis.input};
  return tile;
}

std::vector<TensorType> ResampleGradient::infer(Types inputs) const {
  TensorType dx = inputs[0];
  dx.shape[axis_] = map_.input;
  return {dx};
}

Value resize1d(Value x, const Resize1dOptions& options) { return resize_sides("resize1d", x, options); }
Value resize(Value x, const ResizeOptions& options) { return resize_sides("resize", x, options); }
Value resize3d(Value x, const Resize3dOptions& options) { return resize_sides("resize3d", x, options); }

Value pad(Value x, const PadOptions& options) {
  const ImageMap map = checked("", "pad", {x}, [&] {
    expect_image(type_of(x));
    if (options.value != 0 && options.mode != Border::constant) reject("a value is for a constant border only");
    return ImageMap{padded_axis(x.shape()[2], options.top, options.bottom, options.mode),
                    padded_axis(x.shape()[3], options.left, options.right, options.mode), options.value};
  });
  return resample(options.value == 0 ? x : whole(x, "pad"), map);
}

}  // namespace snug
