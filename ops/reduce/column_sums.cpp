#include "snug/ops/reduce/column_sums.h"

#include "snug/ops/norm/batch_norm.h"

namespace snug {

std::vector<TensorType> ColumnSums::infer(Types inputs) const {
  std::vector<TensorType> results{{{inputs[0].channels()}}};
  results.insert(results.end(), static_cast<size_t>(form), inputs[0]);
  return results;
}

Traits ColumnSums::traits() const {
  if (form == Form::plain) return {};
  return {.overwrites = {{1, 0}, {form == Form::remaking_gelu ? 2 : 1, 1}}};
}

Bytes ColumnSums::workspace(Types inputs, const DeviceProfile& device) const {
  return partial_sums_bytes(inputs[0], device);
}

}  // namespace snug
