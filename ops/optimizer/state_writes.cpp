#include "snug/ops/optimizer/state_writes.h"

#include "snug/ops/checks.h"

namespace snug {
namespace {

std::vector<TensorType> paired_states(Types inputs) {
  const size_t count = inputs.size() / 2;
  for (size_t i = 0; i < count; ++i) {
    if (inputs[i].elements() != inputs[count + i].elements()) {
      reject("{} and {} differ", to_string(inputs[i].shape), to_string(inputs[count + i].shape));
    }
  }
  return {inputs.begin(), inputs.begin() + static_cast<ptrdiff_t>(count)};
}

Tensor part_like(const Tensor& whole, int64_t first, const Shape& shape) {
  return {{shape, whole.dtype}, whole.data + first * size_of(whole.dtype)};
}

}  // namespace

std::vector<TensorType> Accumulate::infer(Types inputs) const {
  return {inputs.begin(), inputs.begin() + std::ssize(parts)};
}

Tensor Accumulate::part(const Call& call, size_t index) const {
  return part_like(call.inputs[call.outputs.size() + index], parts[index], call.outputs[index].shape);
}

Tensor AssignNarrowed::target(const Call& call, size_t value) const {
  return part_like(call.outputs[places_[value].state], places_[value].first,
                   call.inputs[call.outputs.size() + value].shape);
}

std::vector<TensorType> NarrowAll::infer(Types inputs) const {
  std::vector<TensorType> types(inputs.begin(), inputs.end());
  for (TensorType& type : types) type.dtype = dtype_;
  return types;
}

std::vector<TensorType> Assign::infer(Types inputs) const { return paired_states(inputs); }

std::vector<TensorType> Collect::infer(Types inputs) const {
  expect_float(inputs[1]);
  return {inputs[0]};
}

}  // namespace snug
