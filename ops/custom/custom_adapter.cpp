#include "snug/ops/custom/custom_adapter.h"

#include <algorithm>

#include "snug/ops/checks.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/elementwise/operands.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/ops.h"
#include "snug/ops/reduce/batch_sums.h"
#include "snug/runtime/arithmetic.h"
#include "snug/runtime/ir/limits.h"
#include "snug/runtime/ir/tile.h"

namespace snug {
namespace {

std::vector<Shape> user_shapes(Types inputs) {
  std::vector<Shape> shapes;
  for (const TensorType& input : inputs.first(inputs.size() - 1)) shapes.push_back(input.shape);
  return shapes;
}

KernelTensor user_tensor(const Tensor& tensor) { return {tensor.shape, tensor.strides(), tensor.dtype, tensor.data}; }

// An op that combines samples may leave anything in the padding, and nothing of that must reach a weight.
Value with_padding(Value x, float filler) {
  return emit_formula({"padding", where(leaf({.kind = Primitive::real}), operand_at(0), filler), x.dtype()}, {x});
}

}  // namespace

std::vector<TensorType> CustomAdapter::infer(Types inputs) const {
  return {{op_.shape ? op_.shape(user_shapes(inputs)) : inputs[0].shape, dtype_}};
}

Traits CustomAdapter::traits() const {
  Traits traits{.samples = samples_};
  // A shared operand's gradient would be a sum over a tile, which the user's rule takes for the micro-batch.
  traits.samples_apart = samples_apart_;
  traits.spatial = op_.reach.contains(2) && op_.reach.contains(3);
  for (const int input : op_.in_place) traits.overwrites.push_back({0, input});
  return traits;
}

void CustomAdapter::gradient(Backprop& step) const {
  if (!op_.gradient) return Op::gradient(step);
  std::vector<Value> inputs = Graph::of(step.output()).producer(step.output())->inputs;
  inputs.pop_back();
  // The backward pass does not track which gradients hold samples, and the user's ops need to know.
  const Value incoming = emit(Alias(samples_of(step.output())), {step.gradient()}, step.scope());
  const std::vector<Value> gradients = op_.gradient(inputs, step.output(), incoming);
  if (gradients.size() != inputs.size()) {
    reject("{}: its gradient returns {} values for {} inputs", name(), gradients.size(), inputs.size());
  }
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (!gradients[i] || !step.wants(i)) continue;
    if (gradients[i].shape() != inputs[i].shape()) {
      reject("{}: input {} is {}, but its gradient is {}", name(), i, to_string(inputs[i].shape()),
             to_string(gradients[i].shape()));
    }
    const Value gradient = cast(gradients[i], inputs[i].dtype());
    const bool padded = op_.samples != SampleUse::independent && samples_of(inputs[i]) == Samples::leading_axis;
    step.set(i, padded ? with_padding(gradient, 0) : gradient);
  }
}

// The kernel takes a tile for a whole tensor, so what it makes within its reach of a cut is dropped.
std::optional<TileRecipe> CustomAdapter::tile(const Node& node, const AxisPart& part) const {
  const auto reach = op_.reach.find(part.axis);
  if (reach == op_.reach.end()) return Op::tile(node, part);
  const int64_t inputs = node.inputs[0].shape()[part.axis];
  const int64_t outputs = node.outputs[0].shape()[part.axis];
  const int64_t steps = std::min(inputs, outputs);
  if (inputs % steps != 0 || outputs % steps != 0) return std::nullopt;
  const int64_t margin = ceil_div(reach->second, inputs / steps);
  const int64_t first = std::max<int64_t>(0, part.stretch.first / (outputs / steps) - margin);
  const int64_t end = std::min(steps, ceil_div(part.stretch.end(), outputs / steps) + margin);
  const auto scaled = [&](int64_t extent) {
    return Stretch{first * (extent / steps), (end - first) * (extent / steps)};
  };
  TileRecipe tile{.made = scaled(outputs)};
  for (const Value input : node.inputs) {
    const Shape shape = input.shape();
    const bool cut = samples_of(input) == Samples::leading_axis;
    if (cut && (part.axis >= std::ssize(shape) || shape[part.axis] != inputs)) return std::nullopt;
    tile.inputs.push_back(cut ? AxisPart{part.axis, scaled(inputs)} : AxisPart());
  }
  return tile.inputs[0].whole() ? std::nullopt : std::optional(tile);
}

Bytes CustomAdapter::workspace(Types inputs, const DeviceProfile& /*device*/) const {
  const Bytes bytes = op_.workspace ? op_.workspace(user_shapes(inputs)) : 0;
  if (bytes < 0) reject("{}: it asks for a workspace of {} bytes", name(), bytes);
  return bytes;
}

void CustomAdapter::run_cpu(const Call& call) const { run(op_.cpu, "CPU", call, nullptr); }

void CustomAdapter::run(const CustomOp::Kernel& kernel, const char* kind, const Call& call, void* stream) const {
  if (!kernel) reject("{} has no {} kernel", name(), kind);
  KernelCall view{
      .output = user_tensor(call.outputs[0]),
      .workspace = call.workspace.empty() ? nullptr : call.workspace.data(),
      .samples = op_.samples == SampleUse::independent ? nullptr : &call.inputs.back().as<PieceInfo>()->samples,
      .stream = stream};
  std::transform(call.inputs.begin(), call.inputs.end() - 1, std::back_inserter(view.inputs), user_tensor);
  kernel(view);
}

Value CustomOp::operator()(const std::vector<Value>& inputs) const {
  if (name.empty()) reject("a custom op needs a name");
  if (inputs.empty()) reject("{}: needs at least 1 input", name);
  for (const int input : in_place) {
    if (input < 0 || input >= std::ssize(inputs)) reject("{}: it has no input {} to work in place on", name, input);
  }
  for (const auto& [axis, places] : reach) {
    if (samples != SampleUse::independent) reject("{}: only an op whose samples are independent has a reach", name);
    if (axis < 1 || axis >= type_of(inputs[0]).rank() || places < 0 || places > kMostElements)
      reject("{}: cannot reach {} along axis {} of {}", name, places, axis, to_string(inputs[0].shape()));
  }
  std::vector<Value> operands(inputs.size());
  std::transform(inputs.begin(), inputs.end(), operands.begin(), [&](Value x) { return whole(x, name); });
  std::vector<Value> floats = operands;
  std::erase_if(floats, [](Value x) { return !type_of(x).is_float(); });
  const DType common = common_type(floats);
  const DType dtype = (common == DType::f16 ? fp16 : bf16) ? common : DType::f32;
  for (Value& x : operands) x = type_of(x).is_float() ? cast(x, dtype) : x;

  Graph& graph = Graph::of(inputs[0]);
  const auto sampled = std::ranges::find(inputs, Samples::leading_axis, samples_of);
  const bool has_samples = sampled != inputs.end();
  const bool combines = has_samples && samples != SampleUse::independent;
  const bool keeps_samples = has_samples && samples != SampleUse::reduced;
  // The count of real samples is a sum over them, and an op that reads one is not split unless the user allows it.
  operands.push_back(combines ? emit(Alias(Samples::summed), {graph.piece_info()}) : graph.piece_info());
  const bool apart = !combines && std::ssize(inputs) == std::ranges::count(inputs, Samples::leading_axis, samples_of);
  const Value y =
      emit(CustomAdapter(*this, dtype, keeps_samples ? Samples::leading_axis : Samples::none, apart), operands);
  if (keeps_samples && (y.shape().empty() || y.shape()[0] != sampled->shape()[0])) {
    reject_op("", name, inputs,
              fmt::format("its output {} lacks the samples' axis, so it must declare SampleUse::reduced",
                          to_string(y.shape())));
  }
  return combines && keeps_samples ? with_padding(y, 1) : y;  // 1 is safe to take a logarithm of, or to divide by
}

}  // namespace snug
