#include <numbers>

#include "snug/ops/elementwise/dropout.h"
#include "snug/ops/training.h"

namespace snug {
namespace {

// `formula` gets independent numbers, by their index, that lie evenly between 0 and 1 and are neither.
template <typename Formula>
Value emit_random(const Scope& scope, const char* name, const Shape& sample_shape, const Formula& formula) {
  Graph& graph = Graph::of(scope);
  Shape shape = sample_shape;
  shape.insert(shape.begin(), graph.settings.samples);
  const uint64_t key = random_key(random_key(earlier_uses(scope, name), name), scope.path());
  const auto draw = [&](int index) {
    return leaf(
        {.kind = Primitive::draw, .key = random_bits(key, index), .sample_elements = element_count(sample_shape)});
  };
  const auto uniform = [&](int index) {
    return (draw(2 * index) * 128 + floor(draw(2 * index + 1) / 512) + 0.5) * 0x1p-23;
  };
  return emit_formula({.name = name,
                       .value = formula(uniform),
                       .traits = {.samples = Samples::leading_axis},
                       .result = TensorType{shape}},
                      {graph.piece_info()}, scope.path());
}

}  // namespace

Value rand(const Scope& scope, const Shape& sample_shape) {
  return emit_random(scope, "rand", sample_shape, [](const auto& uniform) { return uniform(0); });
}

Value randn(const Scope& scope, const Shape& sample_shape) {
  return emit_random(scope, "randn", sample_shape, [](const auto& uniform) {
    return sqrt(-2 * log(uniform(0))) * cos(2 * std::numbers::pi * uniform(1));
  });
}

}  // namespace snug
