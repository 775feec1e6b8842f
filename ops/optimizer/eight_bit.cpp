#include "snug/ops/optimizer/eight_bit.h"

#include "snug/runtime/arithmetic.h"

namespace snug {

std::vector<std::pair<std::string, TensorType>> EightBitUpdate::states_for(const TensorType& parameter) {
  const int64_t blocks = ceil_div(parameter.elements(), kBlock);
  const TensorType codes{{blocks, kBlock}, DType::u8};
  return {{".exp_avg_codes", codes}, {".exp_avg_sq_codes", codes}, {".code_bases", {{blocks, 2}}}};
}

std::vector<EightBitUpdate::Parameter> EightBitUpdate::parameters(const Call& call) const {
  const size_t count = rows_.size();
  std::vector<Parameter> result(count);
  for (size_t p = 0; p < count; ++p) {
    const auto operand = [&](size_t kind) -> const Tensor& { return call.inputs[kind * count + p]; };
    result[p] = {operand(0).as<float>(), operand(1).as<uint64_t>(), operand(2).as<uint64_t>(), operand(3).as<float>(),
                 operand(4).as<float>(), operand(0).elements(),     operand(1).elements(),     rows_[p]};
  }
  return result;
}

}  // namespace snug
