#include "snug/ops/conv/convolution.h"
#include "snug/ops/move/space_to_depth.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"
#include "snug/runtime/arithmetic.h"

namespace snug {
namespace {

constexpr int64_t kVector = 8;

// With each stride's worth of pixels in the channels, a 7x7 kernel of stride 2 over 3 channels is a 4x4 over 12.
WindowAxis over_blocks(const WindowAxis& axis) {
  const auto kernel = static_cast<int>(ceil_div(axis.kernel, axis.stride));
  return {.input = axis.output + kernel - 1, .output = axis.output, .kernel = kernel};
}

WindowAxis blocks_of(int input, int blocks, int size, int padding) { return {input, blocks, size, size, padding}; }

}  // namespace

void pack_thin_convolutions(Graph& graph) {
  rewrite(graph, [](const Node& node, const Readers& /*readers*/) -> std::vector<Value> {
    const auto* convolution = dynamic_cast<const Convolution*>(node.op.get());
    if (!convolution || convolution->pass != Convolution::Pass::forward) return {};
    const ConvShape& s = convolution->shape;
    if (s.volumetric() || s.depthwise()) return {};
    const bool overlapping = s.y.kernel >= s.y.stride && s.x.kernel >= s.x.stride && s.taps() > 1;
    if (s.input_channels >= kVector || s.groups > 1 || s.y.dilation > 1 || s.x.dilation > 1 || !overlapping) return {};

    const auto channels = static_cast<int>(s.input_channels);
    const auto packed = static_cast<int>(round_up(s.input_channels * s.y.stride * s.x.stride, kVector));
    const ConvShape shape{{s.samples, over_blocks(s.y), over_blocks(s.x)}, packed, s.output_channels};
    const Window image{s.samples, blocks_of(s.y.input, shape.y.input, s.y.stride, s.y.padding),
                       blocks_of(s.x.input, shape.x.input, s.x.stride, s.x.padding)};
    const Window filters{s.output_channels, blocks_of(s.y.kernel, shape.y.kernel, s.y.stride, 0),
                         blocks_of(s.x.kernel, shape.x.kernel, s.x.stride, 0)};
    const Value w = emit(SpaceToDepth({filters, channels, packed}, false), {node.inputs[1]}, node.scope);
    const Value x = emit(SpaceToDepth({image, channels, packed}, false), {node.inputs[0]}, node.scope);
    return {emit(Convolution(Convolution::Pass::forward, shape, node.outputs[0].shape()), {x, w}, node.scope)};
  });
}

}  // namespace snug
