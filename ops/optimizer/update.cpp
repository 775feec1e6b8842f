#include "snug/ops/optimizer/update.h"

#include "snug/runtime/arithmetic.h"

namespace snug {

std::vector<TensorType> MeasureGradients::infer(Types /*inputs*/) const {
  std::vector<TensorType> outputs{TensorType{}, {{}, DType::i32}};
  if (gives_norm_) outputs.emplace_back();
  return outputs;
}

Bytes MeasureGradients::workspace(Types inputs, const DeviceProfile& /*device*/) const {
  int64_t runs = 0;
  for (const TensorType& gradient : inputs.first(inputs.size() - 2)) runs += ceil_div(gradient.elements(), kRun);
  return runs * Bytes{sizeof(double)};
}

MeasureGradients::Verdict MeasureGradients::verdict(const Call& call) const {
  const std::span scalars = std::span(call.inputs).last(2);
  return {clip_,
          scalars[0].as<float>(),
          scalars[1].as<float>(),
          call.outputs[0].as<float>(),
          call.outputs[1].as<int32_t>(),
          gives_norm_ ? call.outputs[2].as<float>() : nullptr};
}

UpdateScalars UpdateScalars::of(const Call& call) {
  const std::span in = std::span(call.inputs).last(kCount);
  return {in[0].as<Pace>(), in[1].as<int64_t>(), in[2].as<float>(), in[3].as<float>(), in[4].as<int32_t>()};
}

Update::Update(const Optimizer& optimizer, std::vector<int> rows)
    : name_(std::holds_alternative<AdamW>(optimizer) ? "adamw" : name_of(optimizer)), rows_(std::move(rows)) {
  if (const auto* sgd = std::get_if<Sgd>(&optimizer)) {
    rule_ = SgdRule{sgd->nesterov};
    if (keeps_velocity(optimizer)) suffixes_ = {".momentum"};
  } else {
    rule_ = AdamRule{std::holds_alternative<AdamW>(optimizer)};
    suffixes_ = {".exp_avg", ".exp_avg_sq"};
  }
}

std::vector<TensorType> Update::infer(Types inputs) const {
  const Types states = inputs.first(inputs.size() - rows_.size() - UpdateScalars::kCount);
  return {states.begin(), states.end()};
}

std::vector<Update::Parameter> Update::parameters(const Call& call) const {
  const size_t count = rows_.size();
  const size_t wide = count * (1 + suffixes_.size());
  const auto state = [&](size_t index) { return index < wide ? call.outputs[index].as<float>() : nullptr; };
  std::vector<Parameter> result(count);
  for (size_t p = 0; p < count; ++p) {
    const Tensor& gradient = call.inputs[call.outputs.size() + p];
    result[p] = {state(p), state(count + p), state(2 * count + p), gradient.as<float>(), gradient.elements(), rows_[p]};
    if (const std::optional<AssignNarrowed::Place>& place = copies[p]) {
      const Tensor& copy = call.outputs[wide + place->state];
      result[p].copy_dtype = copy.dtype;
      result[p].copy = copy.as<uint16_t>() + place->first;
    }
  }
  return result;
}

std::vector<Average::Pair> Average::pairs(const Call& call) {
  std::vector<Pair> result(call.outputs.size());
  for (size_t i = 0; i < result.size(); ++i)
    result[i] = {call.outputs[i].as<float>(), call.inputs[result.size() + i].as<float>(), call.outputs[i].elements()};
  return result;
}

}  // namespace snug
