#include "snug/ops/attention/attention.h"

#include <cmath>

#include "snug/ops/checks.h"
#include "snug/ops/elementwise/dropout.h"
#include "snug/ops/ops.h"
#include "snug/ops/reduce/batch_sums.h"
#include "snug/ops/transformer.h"
#include "snug/runtime/arithmetic.h"

namespace snug {
namespace {

constexpr Bytes kPortionBytes = 32_MiB;

// Kernels work on whole tiles of tokens.
double product_flops(const AttentionForm& form) {
  constexpr int64_t kTile = 64;
  const auto pairs = static_cast<double>(round_up(form.queries, kTile) * round_up(form.keys, kTile));
  return (form.causal ? 1 : 2) * pairs * static_cast<double>(form.samples * form.features());
}

// What cuDNN's gradient needs for each head: FP16 scores in whole tiles, and FP32 rows.
Bytes cudnn_head_bytes(const AttentionForm& form) {
  constexpr int64_t kTile = 128;
  return round_up(form.queries, kTile) * (2 * round_up(form.keys, kTile) + kAttentionRowBytes);
}

AttentionForm checked_form(Value queries, Value keys, Value values, const AttentionOptions& options) {
  for (const Value operand : {queries, keys, values}) {
    expect_float(type_of(operand));
    if (operand.shape().size() != 3) reject("needs [samples,tokens,features], not {}", to_string(operand.shape()));
  }
  const Shape q = queries.shape();
  const Shape k = keys.shape();
  if (k != values.shape()) reject("keys {} and values {} differ", to_string(k), to_string(values.shape()));
  if (q[0] != k[0] || q[2] != k[2]) {
    reject("queries {} and keys {} differ in more than their tokens", to_string(q), to_string(k));
  }
  if (options.heads < 1 || q[2] % options.heads != 0) reject("{} heads do not divide {} features", options.heads, q[2]);
  if (options.mask && options.mask.shape() != Shape{k[0], k[1]}) {
    reject("the mask must be [samples,keys], which is {}, not {}", to_string(Shape{k[0], k[1]}),
           to_string(options.mask.shape()));
  }
  expect_share("dropout", options.dropout);
  return {q[0], options.heads, q[1], k[1], q[2] / options.heads, static_cast<bool>(options.mask), options.causal};
}

}  // namespace

std::vector<TensorType> Attention::infer(Types inputs) const {
  return {{{form.samples, form.queries, form.features()}, inputs[0].dtype}, {{form.samples, form.heads, form.queries}}};
}

void Attention::gradient(Backprop& step) const {
  std::vector<Value> inputs(form.inputs());
  for (int i = 0; i < form.inputs(); ++i) inputs[i] = step.input(i);
  inputs.insert(inputs.end(), {step.output(0), step.output(1), step.gradient()});
  const std::vector<Value> gradients = emit_all(AttentionGradient(form), inputs, step.scope());
  for (int i = 0; i < form.operands(); ++i) step.set(i, gradients[i]);
}

// Two products, and a softmax that takes longer than both.
double Attention::flops() const { return (form.dropout > 0 ? 6.3 : 4.7) * product_flops(form); }

Bytes Attention::workspace(Types inputs, const DeviceProfile& device) const {
  return device.gpu && suits_cudnn(form, inputs[0].dtype) ? cudnn_attention_bytes(form, false) : 0;
}

std::vector<TensorType> AttentionGradient::infer(Types inputs) const {
  return {inputs.begin(), inputs.begin() + form.operands()};
}

// Seven products, since the scores are made once for the queries and once for the keys, and their softmaxes.
double AttentionGradient::flops() const { return (form.dropout > 0 ? 15.5 : 14) * product_flops(form); }

Bytes AttentionGradient::workspace(Types inputs, const DeviceProfile& device) const {
  const Bytes own = form.query_rows() * (device.gpu ? kAttentionRowBytes : size_of(DType::f32));
  return device.gpu && suits_cudnn(form, inputs[0].dtype) ? std::max(own, cudnn_attention_bytes(form, true)) : own;
}

AttentionData attention_data(const AttentionForm& form, const Call& call) {
  const auto whole = [](const Tensor& tensor) { return TokenRows{tensor.data, tensor.shape[1], tensor.shape[2]}; };
  const auto operand = [&](const std::vector<Tensor>& tensors, int index) {
    TokenRows rows = whole(tensors[form.packed ? 0 : index]);
    if (form.packed) rows.data += form.thirds[index] * form.features() * size_of(tensors[0].dtype);
    return rows;
  };
  const bool backward = std::ssize(call.inputs) > form.inputs();
  const Tensor* results = backward ? &call.inputs[form.inputs()] : call.outputs.data();
  AttentionData data{.form = form,
                     .dtype = call.inputs[0].dtype,
                     .scale = 1 / std::sqrt(static_cast<float>(form.head_size)),
                     .kept_scale = form.dropout < 1 ? 1 / (1 - form.dropout) : 0,
                     .q = operand(call.inputs, 0),
                     .k = operand(call.inputs, 1),
                     .v = operand(call.inputs, 2),
                     .y = whole(results[0]),
                     .log_sums = results[1].as<float>()};
  if (form.masked) data.mask = call.inputs[form.operands()].as<float>();
  if (form.dropout > 0) data.piece = call.inputs[form.inputs() - 1].as<PieceInfo>();
  if (backward) {
    data.dy = whole(call.inputs.back());
    data.dq = operand(call.outputs, 0);
    data.dk = operand(call.outputs, 1);
    data.dv = operand(call.outputs, 2);
  }
  return data;
}

AttentionPortion cudnn_portion(const AttentionForm& form, bool backward) {
  if (!backward && form.dropout == 0) return {form.samples, form.heads};
  const auto even_share = [](int64_t count, int64_t most) { return ceil_div(count, ceil_div(count, most)); };
  const int64_t heads = std::max<int64_t>(1, kPortionBytes / cudnn_head_bytes(form));
  if (heads >= form.heads) {
    // cuDNN's mask depends on a sample's place in the call, so with dropout each sample has a call and a seed.
    return {form.dropout > 0 ? 1 : even_share(form.samples, heads / form.heads), form.heads};
  }
  int64_t divisor = heads;
  while (form.heads % divisor != 0) --divisor;
  return {1, divisor};
}

Bytes cudnn_attention_bytes(const AttentionForm& form, bool backward) {
  // The mask as a bias, a seed for each head, and a little for the library itself.
  const Bytes setup = 64_KiB + form.samples * (2 * round_up(form.keys, 8) + 32 * form.heads);
  const AttentionPortion portion = cudnn_portion(form, backward);
  return setup + (backward ? portion.samples * portion.heads * cudnn_head_bytes(form) : 0);
}

Value attention(const Scope& scope, Value queries, Value keys, Value values, const AttentionOptions& options) {
  std::vector<Value> inputs{queries, keys, values};
  AttentionForm form =
      checked(scope.path(), "attention", inputs, [&] { return checked_form(queries, keys, values, options); });
  Graph& graph = Graph::of(queries);
  for (Value& operand : inputs) operand = cast(whole(operand, "attention"), graph.settings.precision);
  if (form.masked) inputs.push_back(cast(options.mask, DType::f32));
  if (scope.training() && options.dropout > 0) {
    form.dropout = options.dropout;
    form.dropout_key = random_key(earlier_uses(scope, "attention"), scope.path() + ": attention");
    inputs.push_back(graph.piece_info());
  }
  return emit(Attention(form), inputs, scope.path());
}

}  // namespace snug
