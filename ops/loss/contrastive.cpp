#include <numeric>

#include "snug/ops/checks.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/reduce/batch_sums.h"
#include "snug/ops/training.h"
#include "snug/ops/transformer.h"

namespace snug {

Value whole_batch(Value x) {
  checked("", kWholeBatch, {x}, [&] {
    if (samples_of(x) != Samples::leading_axis) reject("{} holds no samples", to_string(x.shape()));
  });
  const DType dtype = type_of(x).is_float() ? x.dtype() : DType::f32;
  return emit_formula({std::string(kWholeBatch),
                       where(leaf({.kind = Primitive::real}), operand_at(0), 0),
                       dtype,
                       {.samples = Samples::none}},
                      {x});
}

Value real_samples(const Scope& scope) {
  Graph& graph = Graph::of(scope);
  return emit_formula({.name = "real_samples",
                       .value = leaf({.kind = Primitive::real}),
                       .traits = {.samples = Samples::leading_axis},
                       .result = TensorType{{graph.settings.samples}}},
                      {graph.piece_info()}, scope.path());
}

Value contrastive_loss(Value a, Value b, Operand scale) {
  checked("", "contrastive_loss", {a, b}, [&] {
    if (a.shape().size() != 2 || a.shape() != b.shape())
      reject("needs two of [samples,features], not {} and {}", to_string(a.shape()), to_string(b.shape()));
  });
  const Scope root = Graph::of(a).root();
  const int64_t samples = a.shape()[0];
  std::vector<float> places(samples);
  std::iota(places.begin(), places.end(), 0.F);
  const Value is_pair = equal(root.constant({samples, 1}, places), root.constant({samples}, places));
  const Value is_real = whole_batch(real_samples(root));
  const auto picking = [&](Value rows, Value among) {
    constexpr float kNever = -1e30F;
    const Value logits = cast(linear(rows, whole_batch(among)), DType::f32) * scale;
    return mean(sum(where(is_pair, log_softmax(where(is_real, logits, kNever)), 0), {1}));
  };
  return (picking(a, b) + picking(b, a)) * -0.5;
}

}  // namespace snug
