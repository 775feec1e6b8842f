#include "snug/ops/optimizer/on_shards.h"

#include <algorithm>

namespace snug {

std::vector<TensorType> OnShards::infer(Types inputs) const {
  std::vector<TensorType> outputs = op_->infer(narrowed(inputs));
  if (traits().writes_state) std::ranges::copy(inputs.first(outputs.size()), outputs.begin());
  return outputs;
}

Bytes OnShards::workspace(Types inputs, const DeviceProfile& device) const {
  return op_->workspace(narrowed(inputs), device);
}

std::vector<TensorType> OnShards::narrowed(Types inputs) const {
  std::vector<TensorType> types(inputs.begin(), inputs.end());
  for (size_t i = 0; i < types.size(); ++i) {
    if (shard_elements_[i] > 0) types[i].shape = {shard_elements_[i]};
  }
  return types;
}

Call OnShards::narrowed(Call call) const {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (shard_elements_[i] == 0) continue;
    Tensor& input = call.inputs[i];
    input.shape = {shard_elements_[i]};
    input.data += call.rank * input.bytes();
    if (traits().writes_state && i < call.outputs.size()) call.outputs[i] = input;
  }
  return call;
}

}  // namespace snug
