#include "snug/ops/ops.h"

namespace snug {

Model classifier(const Shape& sample_shape, std::function<Value(const Scope&, Value)> network, DType input_dtype) {
  return Model([sample_shape, input_dtype, network = std::move(network)](const Scope& root) {
    const Value logits = network(root, root.input("inputs", sample_shape, input_dtype));
    const Value loss = cross_entropy(logits, root.input("labels", {}, DType::i64));
    return ModelResult{.outputs = {{"logits", logits}}, .losses = {{"loss", loss}}};
  });
}

}  // namespace snug
