#include "snug/ops/elementwise/rotary.h"

#include <array>

#include "snug/ops/checks.h"
#include "snug/ops/transformer.h"

namespace snug {

void Rotary::gradient(Backprop& step) const {
  step.set(0, emit(Rotary(features_, !back_), {step.gradient(), step.input(1), step.input(2)}, step.scope()));
}

std::shared_ptr<const Loop> Rotary::loop(Types inputs) const {
  constexpr int kHead = 2;
  constexpr int kHalf = 3;
  const TensorType& x = inputs[0];
  const int64_t pairs = inputs[1].channels();
  const Shape strides{x.elements() / x.shape[0], x.channels(), 2 * pairs, pairs, 1};
  LoopBuilder builder({x.shape[0], x.shape[1], x.channels() / (2 * pairs), 2, pairs});
  const auto in_half = [&](int half, Access access) {
    access.first[kHalf] = half;
    access.end[kHalf] = half + 1;
    return access;
  };
  const auto angles = [&](int input) {
    return builder.load(inputs[input].dtype, {builder.access(input, {0, pairs, 0, 0, 1})});
  };
  Access turned_heads = builder.access(-1, Shape(5));
  turned_heads.end[kHead] = features_ / (2 * pairs);
  const std::array leaves{
      builder.load(x.dtype, {builder.access(0, strides)}),
      builder.load(x.dtype,
                   {in_half(0, builder.access(0, strides, pairs)), in_half(1, builder.access(0, strides, -pairs))}),
      angles(1),
      angles(2),
      builder.read({.kind = Primitive::inside, .parts = {in_half(back_ ? 1 : 0, builder.access(-1, Shape(5)))}}),
      builder.read({.kind = Primitive::inside, .parts = {turned_heads}})};
  const Scalar across = operand_at(1) * operand_at(3);
  Scalar turned = operand_at(0) * operand_at(2) + where(operand_at(4), -across, across);
  if (features_ < x.channels()) turned = where(operand_at(5), turned, operand_at(0));
  builder.write({x, builder.add(turned, [&](const Scalar::Term& term) { return leaves[term.operand]; }), strides});
  return std::make_shared<Loop>(builder.finish());
}

Value rotary(Value x, Value cosines, Value sines) {
  checked("", "rotary", {x, cosines, sines}, [&] {
    for (const Value operand : {x, cosines, sines}) expect_float(type_of(operand));
    const Shape shape = x.shape();
    const Shape angles = cosines.shape();
    if (shape.size() != 3) reject("needs [samples,tokens,features], not {}", to_string(shape));
    if (angles.size() != 2 || angles != sines.shape() || angles[0] != shape[1] || shape[2] % (2 * angles[1]) != 0) {
      reject("the cosines {} and the sines {} are not [tokens, half a head] for {}", to_string(angles),
             to_string(sines.shape()), to_string(shape));
    }
    for (const Value shared : {cosines, sines}) axis_within_sample(shared, 0);
  });
  return emit(Rotary(x.shape()[2]), {x, cosines, sines});
}

}  // namespace snug
