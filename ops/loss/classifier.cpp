#include "snug/ops/ops.h"

namespace snug {

Model classifier(const Shape& sample_shape, std::function<Value(const Scope&, Value)> network, DType input_dtype,
                 const CrossEntropyOptions& loss) {
  return Model([sample_shape, input_dtype, loss, network = std::move(network)](const Scope& root) {
    const Value logits = network(root, root.input("inputs", sample_shape, input_dtype));
    const Shape shape = logits.shape();
    const Value labels =
        root.input("labels", shape.size() > 2 ? Shape(shape.begin() + 2, shape.end()) : Shape{}, DType::i64);
    return ModelResult{.outputs = {{"logits", logits}}, .losses = {{"loss", cross_entropy(logits, labels, loss)}}};
  });
}

}  // namespace snug
