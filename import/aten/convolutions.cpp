#include "snug/import/aten/table.h"
#include "snug/ops/conv/spatial.h"
#include "snug/ops/dense.h"

namespace snug::pt2 {
namespace {

struct ConvolutionParts {
  Tensor x;
  Tensor weight;
  std::optional<Tensor> bias;
  Shape stride;
  Shape padding;
  Shape dilation;
  Shape output_padding;
  int64_t groups = 1;
  bool transposed = false;

  int sides() const { return static_cast<int>(stride.size()); }
  int64_t reach(int side) const { return (weight.shape[2 + side] - 1) * dilation[side]; }
};

template <typename Size>
Size size_from(const Shape& sides) {
  if constexpr (kSidesOf<Size> == 1) return sides[0];
  if constexpr (kSidesOf<Size> == 2) return {sides[0], sides[1]};
  if constexpr (kSidesOf<Size> == 3) return {sides[0], sides[1], sides[2]};
}

// The layer whose "weight" this is, as the function for a transposed convolution declares its own.
std::optional<Scope> layer_of_weight(const Tensor& weight) {
  constexpr std::string_view kSuffix = ".weight";
  if (!weight.value || weight.value.shape() != weight.shape) return {};
  Graph& graph = Graph::of(weight.value);
  const int index = graph.info(weight.value).state;
  if (index < 0 || graph.states()[index].role != Role::parameter) return {};
  const std::string& name = graph.states()[index].name;
  return name.ends_with(kSuffix) ? std::optional(graph.root() / name.substr(0, name.size() - kSuffix.size()))
                                 : std::nullopt;
}

// A transposed convolution is a plain one with the kernel turned round, over an input with zeros between its pixels.
void write_as_plain(ConvolutionParts& c) {
  Tensor weight = unflatten(c.weight, 0, {c.groups, c.weight.shape[0] / c.groups});
  weight = flatten(transpose(weight, 1, 2), 0, 1);
  for (int side = 0; side < c.sides(); ++side) {
    const int axis = 2 + side;
    const int64_t gap = std::exchange(c.stride[side], 1) - 1;
    const int64_t border = c.reach(side) - std::exchange(c.padding[side], 0);
    weight = flip(weight, axis);
    c.x = pad_axis(flatten(pad_axis(unsqueeze(c.x, axis + 1), axis + 1, 0, gap), axis, axis + 1), axis, border,
                   border + c.output_padding[side] - gap);
  }
  c.weight = weight;
  c.transposed = false;
}

template <typename Size, auto Plain, auto Transposed>
Value convolve_sides(const ConvolutionParts& c, Value x) {
  const Size stride = size_from<Size>(c.stride);
  const Size padding = size_from<Size>(c.padding);
  const Size dilation = size_from<Size>(c.dilation);
  if (const std::optional<Scope> layer = layer_of_weight(c.weight); layer && c.transposed) {
    const Size kernel = size_from<Size>({c.weight.shape.begin() + 2, c.weight.shape.end()});
    return Transposed(
        *layer, x,
        {c.weight.shape[1] * c.groups, kernel, stride, padding, size_from<Size>(c.output_padding), dilation, c.groups});
  }
  return Plain(x, shared_value(c.weight), {},
               {.stride = stride, .padding = padding, .dilation = dilation, .groups = c.groups});
}

template <typename Size>
using PlainFunction = Value (*)(Value, Value, Value, const ConvOptions<Size>&);

Tensor convolved(ConvolutionParts c, const Shape& shape) {
  if (c.x.batch.axis > 0) refuse_mixing();
  if (!c.x.per_sample() && c.x.held[0] == 1 && shape[0] > 1) {
    // Images that are all alike, as an encoding of positions is, stay so and may then meet the samples.
    Shape one = shape;
    one[0] = 1;
    c.x = slice(c.x, 0, 0, 1);
    return expand(convolved(c, one), shape);
  }
  const bool frames = c.x.per_sample() && c.x.own()[0] > 1;
  bool fits = layer_of_weight(c.weight) && !frames;
  for (int side = 0; side < c.sides(); ++side) fits &= c.output_padding[side] < c.stride[side];
  if (c.transposed && !fits) write_as_plain(c);
  const BatchAxis batch = c.x.batch;
  c.x = dense(converted(c.x, Kind::real));
  if (frames) {
    // Several images of one sample become one more side, along which the kernel is 1.
    if (c.sides() == 3) reject("it is supported only for one volume in each sample");
    for (Shape* option : {&c.stride, &c.dilation}) option->insert(option->begin(), 1);
    c.padding.insert(c.padding.begin(), 0);
    c.weight = unsqueeze(c.weight, 2);
    c.x = transpose(c.x, 0, 1);
  }
  const Value x = c.x.per_sample() ? stored(c.x) : stored(c.x, c.x.held);
  const Value y =
      c.sides() == 1   ? convolve_sides<int64_t, static_cast<PlainFunction<int64_t>>(conv1d), conv_transpose1d>(c, x)
      : c.sides() == 2 ? convolve_sides<Size2, static_cast<PlainFunction<Size2>>(conv2d), conv_transpose2d>(c, x)
                       : convolve_sides<Size3, static_cast<PlainFunction<Size3>>(conv3d), conv_transpose3d>(c, x);
  const Tensor result = frames ? transpose(holding(y, transpose(filled(shape, 0), 0, 1).shape, c.x.batch), 0, 1)
                               : holding(y, shape, batch);
  Shape along(shape.size() - 1, 1);
  along[0] = shape[1];
  return c.bias ? result + reshape(*c.bias, along) : result;
}

Tensor convolution(const Call& call) {
  const Tensor weight = call[1];
  const int sides = weight.rank() - 2;
  if (sides < 1 || sides > 3 || call[0].rank() > weight.rank() || std::ssize(call.shape()) != call[0].rank())
    reject("{} and {} are no input and weight", to_string(call[0].shape), to_string(weight.shape));
  ConvolutionParts c{with_rank(call[0], weight.rank()),
                     weight,
                     call.maybe("bias"),
                     call.sides("stride", sides, {1}),
                     call.sides("padding", sides, {0}),
                     call.sides("dilation", sides, {1}),
                     call.sides("output_padding", sides, {0}),
                     call.sides("groups", 1, {1})[0],
                     call.flag("transposed") || call.statement.op.starts_with("conv_transpose")};
  for (int side = 0; side < sides && call.text("padding", "") == "same"; ++side) {
    c.padding[side] = c.reach(side) / 2;
    c.x = pad_axis(c.x, 2 + side, 0, c.reach(side) % 2);
  }
  return reshape(convolved(c, with_rank(filled(call.shape(), 0), weight.rank()).shape), call.shape());
}

}  // namespace

void add_convolutions(Table& table) {
  table.add("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution _convolution",
            convolution);
}

}  // namespace snug::pt2
