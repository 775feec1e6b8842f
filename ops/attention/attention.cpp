#include "snug/ops/attention/attention.h"

#include "snug/ops/move/reshape.h"
#include "snug/ops/reduce/reduce.h"
#include "snug/runtime/ir/backprop.h"

namespace snug {

Bytes AttentionOp::workspace(Types /*inputs*/, const DeviceProfile& device) const {
  if (pass != AttentionPass::gradient) return 0;
  return form.query_rows() * (device.gpu ? kAttentionRowBytes : size_of(DType::f32));
}

std::vector<TensorType> Attention::infer(Types inputs) const {
  const int64_t samples = form.samples / form.sequences;
  const TensorType by_query{{samples, form.sequences * form.heads, form.queries}};
  std::vector<TensorType> types{{{samples, form.sequences * form.queries, form.features()}, inputs[0].dtype}, by_query};
  if (form.biased) types.push_back(by_query);
  return types;
}

void Attention::gradient(Backprop& step) const {
  std::vector<Value> inputs(form.inputs());
  for (int i = 0; i < form.inputs(); ++i) inputs[i] = step.input(i);
  inputs.insert(inputs.end(), {step.output(0), step.output(1)});
  if (form.biased) inputs.push_back(step.output(2));
  inputs.push_back(step.gradient());
  if (form.biased && step.wants(form.bias_input())) {
    const Value parts = emit(AttentionBiasGradient(form), inputs, step.scope());
    const Value sum = sum_to_shape(parts, {parts.shape()[1], form.bias.query, form.bias.key}, step.scope());
    step.set(form.bias_input(), reshaped(sum, inputs[form.bias_input()].shape(), step.scope()));
  }
  const std::vector<Value> gradients = emit_all(AttentionGradient(form), inputs, step.scope());
  for (int i = 0; i < form.operands(); ++i) step.set(i, gradients[i]);
}

std::vector<TensorType> AttentionGradient::infer(Types inputs) const {
  return {inputs.begin(), inputs.begin() + form.operands()};
}

BiasTiling bias_tiling(const AttentionForm& form) {
  constexpr int64_t kSide = BiasTiling::kSide;
  constexpr int64_t kEnoughTasks = 1024;
  constexpr int64_t kFewestTerms = 4;  // so that the slices take less memory than the scores would
  const ScoreAxes kept{form.bias.sample, form.bias.sequence, form.bias.head, ceil_div(form.bias.query, kSide),
                       ceil_div(form.bias.key, kSide)};
  const ScoreAxes summed{form.samples / form.sequences / kept.sample, form.sequences / kept.sequence,
                         form.heads / kept.head, ceil_div(form.queries, kSide) / kept.query,
                         ceil_div(form.keys, kSide) / kept.key};
  return {kept, summed, std::max<int64_t>(1, std::min(kEnoughTasks / kept.product(), summed.product() / kFewestTerms)),
          std::min(form.queries, kept.query * kSide), std::min(form.keys, kept.key * kSide)};
}

std::vector<TensorType> AttentionBiasGradient::infer(Types /*inputs*/) const {
  const BiasTiling tiling = bias_tiling(form);
  const int64_t heads = form.bias.sample * form.bias.sequence * form.bias.head;
  return {TensorType::ordered({tiling.slices, heads, tiling.rows, tiling.columns}, DType::f32, row_major_order(4))};
}

AttentionData attention_data(const AttentionForm& form, const Call& call) {
  const auto whole = [&](const Tensor& tensor) {
    return TokenRows{tensor.data, tensor.shape[1] / form.sequences, tensor.shape[2]};
  };
  const auto operand = [&](const std::vector<Tensor>& tensors, int index) {
    TokenRows rows = whole(tensors[form.packed ? 0 : index]);
    if (form.packed) rows.data += form.starts[index] * size_of(tensors[0].dtype);
    return rows;
  };
  const bool backward = std::ssize(call.inputs) > form.inputs();
  const Tensor* results = backward ? &call.inputs[form.inputs()] : call.outputs.data();
  AttentionData data{.form = form,
                     .dtype = call.inputs[0].dtype,
                     .scale = form.scale,
                     .kept_scale = form.dropout < 1 ? 1 / (1 - form.dropout) : 0,
                     .q = operand(call.inputs, 0),
                     .k = operand(call.inputs, 1),
                     .v = operand(call.inputs, 2),
                     .y = whole(results[0]),
                     .log_sums = results[1].as<float>()};
  if (form.masked) data.mask = call.inputs[form.operands()].as<float>();
  if (form.segmented) data.segments = call.inputs[form.bias_input() - 1].as<int32_t>();
  if (form.biased) {
    data.peaks = results[2].as<float>();
    data.bias = call.inputs[form.bias_input()].as<float>();
    data.bias_strides = form.bias.strides();
  }
  if (form.dropout > 0) data.piece = call.inputs[form.inputs() - 1].as<PieceInfo>();
  if (backward) data.dy = whole(call.inputs.back());
  if (backward && call.outputs[0].rank() == 3) {
    data.dq = operand(call.outputs, 0);
    data.dk = operand(call.outputs, 1);
    data.dv = operand(call.outputs, 2);
  }
  return data;
}

}  // namespace snug
