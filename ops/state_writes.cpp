#include "snug/ops/state_writes.h"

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

}  // namespace

std::vector<TensorType> Accumulate::infer(Types inputs) const { return paired_states(inputs); }

std::vector<TensorType> Assign::infer(Types inputs) const { return paired_states(inputs); }

std::vector<TensorType> Collect::infer(Types inputs) const {
  expect_float(inputs[1]);
  return {inputs[0]};
}

}  // namespace snug
