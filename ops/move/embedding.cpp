#include "snug/ops/move/embedding.h"

#include <algorithm>

#include "snug/ops/checks.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/reduce/reduce.h"
#include "snug/ops/transformer.h"

namespace snug {

std::vector<TensorType> Embedding::infer(Types inputs) const {
  Shape shape = inputs[1].shape;
  shape.push_back(inputs[0].channels());
  return {{shape, dtype_}};
}

void Embedding::gradient(Backprop& step) const {
  const TensorType table = type_of(step.input(0));
  const Value ids = step.input(1);
  const int64_t slices = std::max<int64_t>(1, std::min(type_of(ids).elements() / 256, 2048 / table.rows()));
  const Value parts = emit(EmbeddingGradient({table.rows(), padding_, slices}), {step.gradient(), ids}, step.scope());
  step.set(0, sum_to_shape(reshaped(parts, {slices, table.rows(), table.channels()}, step.scope()), table.shape,
                           step.scope()));
}

std::vector<TensorType> EmbeddingGradient::infer(Types inputs) const {
  return {{{form.slices * form.count, inputs[0].channels()}}};
}

Value embedding(const Scope& scope, Value ids, const EmbeddingOptions& options) {
  const TensorType type = type_of(ids);
  checked(scope.path(), "embedding", {ids}, [&] {
    if (type.dtype != DType::i32) reject("the ids must be an input of int64, not {}", to_string(type.dtype));
    if (type.rank() > 2) reject("the ids must have rank 1 or 2, not {}", to_string(type.shape));
    if (options.count < 1 || options.count > INT32_MAX || options.features < 1)
      reject("cannot have {} rows of {} features", options.count, options.features);
    if (options.padding && (*options.padding < 0 || *options.padding >= options.count))
      reject("the padding {} is not one of the {} rows", *options.padding, options.count);
  });
  Graph& graph = Graph::of(ids);
  graph.limit_labels(graph.storage(ids), {.classes = options.count});
  Init init = options.init;
  if (init.kind != Init::Kind::values) init.zero_row = options.padding.value_or(-1);
  const Value table = scope.parameter("weight", {options.count, options.features}, init);
  return emit(Embedding(graph.settings.precision, options.padding.value_or(-1)), {table, ids}, scope.path());
}

}  // namespace snug
