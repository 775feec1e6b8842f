#include "snug/planner/passes/constant_values.h"

#include <cstring>

#include "snug/ops/reduce/batch_sums.h"

namespace snug {
namespace {

// As the value lies in memory, or empty. `steps` bounds the work, as a value that is read twice is made twice.
std::vector<std::byte> constant_bytes(Value value, int& steps) {
  constexpr int64_t kMostConstantElements = int64_t{2048} * 2048;
  const Graph& graph = Graph::of(value);
  const TensorType type = type_of(value);
  if (--steps < 0 || type.elements() > kMostConstantElements) return {};
  const Node* node = graph.producer(value);
  if (!node) {
    const State& state = graph.states()[graph.info(value).state];
    if (state.role != Role::constant || !state.init.given || type.permuted() || type.dtype != DType::f32) return {};
    const auto bytes = std::as_bytes(std::span(*state.init.given));
    return {bytes.begin(), bytes.end()};
  }
  if (node->op->traits().view) return constant_bytes(node->inputs[0], steps);
  const std::vector<TensorType> types = types_of(node->inputs);
  if (node->outputs.size() > 1 || !node->op->loop(types)) return {};

  Call call{.op = node->op.get()};
  std::vector<std::vector<std::byte>> inputs(types.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    inputs[i] = constant_bytes(node->inputs[i], steps);
    if (inputs[i].empty()) return {};
    call.inputs.push_back({types[i], inputs[i].data()});
  }
  std::vector<std::byte> result(type.bytes());
  std::vector<std::byte> workspace(node->op->workspace(types, {}));
  call.outputs.push_back({type, result.data()});
  call.workspace = workspace;
  node->op->run_cpu(call);
  return result;
}

}  // namespace

std::optional<std::vector<float>> constant_values(Value value) {
  const TensorType type = type_of(value);
  if (type != TensorType::ordered(type.shape, DType::f32, row_major_order(type.rank()))) return std::nullopt;
  if (const Origins origins = origins_of(value); origins.weights || origins.batch) return std::nullopt;
  int steps = 32;
  const std::vector<std::byte> bytes = constant_bytes(value, steps);
  if (bytes.empty()) return std::nullopt;
  std::vector<float> values(type.elements());
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

}  // namespace snug
