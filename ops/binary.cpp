#include "snug/ops/binary.h"

#include <algorithm>

#include "snug/ops/checks.h"
#include "snug/ops/ops.h"
#include "snug/ops/reduce.h"
#include "snug/ops/reshape.h"

namespace snug {
namespace {

Shape with_rank(Shape shape, size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

Shape broadcast_shape(Value a, Value b) {
  const size_t rank = std::max(a.shape().size(), b.shape().size());
  Shape result = with_rank(a.shape(), rank);
  const Shape other = with_rank(b.shape(), rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    if (result[axis] == 1) result[axis] = other[axis];
    if (other[axis] != 1 && other[axis] != result[axis]) {
      reject("{} and {} differ", to_string(a.shape()), to_string(b.shape()));
    }
  }
  for (const Value operand : {a, b}) {
    expect_float(type_of(operand));
    if (samples_of(operand) == Samples::leading_axis &&
        (operand.shape().size() != rank || operand.shape()[0] != result[0])) {
      reject("{} and {} do not line up on the samples' axis", to_string(a.shape()), to_string(b.shape()));
    }
  }
  return result;
}

// Whether `small` broadcasts to `shape` by repeating its bytes end to end.
bool repeats_in_storage(const Shape& small, const Shape& shape) {
  bool begun = false;
  for (const int axis : storage_order(static_cast<int>(shape.size()))) {
    begun = begun || small[axis] > 1;
    if (begun && small[axis] != shape[axis]) return false;
  }
  return true;
}

// A parameter joins an activation in the activation's type, so that a bias does not widen it.
DType common_type(Value a, Value b) {
  if (a.dtype() == b.dtype()) return a.dtype();
  if (samples_of(a) == Samples::leading_axis && samples_of(b) == Samples::none) return a.dtype();
  if (samples_of(b) == Samples::leading_axis && samples_of(a) == Samples::none) return b.dtype();
  return DType::f32;
}

Value combine(const Binary& op, Value a, Value b) {
  const Shape shape = checked("", op.name(), {a, b}, [&] { return broadcast_shape(a, b); });
  const DType dtype = common_type(a, b);
  const bool per_sample = samples_of(a) == Samples::leading_axis || samples_of(b) == Samples::leading_axis;
  if (type_of(a).elements() < type_of(b).elements()) std::swap(a, b);
  a = expand(reshape(cast(a, dtype), with_rank(a.shape(), shape.size())), shape, per_sample);
  b = reshape(cast(b, dtype), with_rank(b.shape(), shape.size()));
  return emit(op, {a, repeats_in_storage(b.shape(), shape) ? b : expand(b, shape, per_sample)});
}

}  // namespace

std::vector<TensorType> Binary::infer(Types inputs) const {
  if (inputs[0].dtype != inputs[1].dtype || inputs[0].elements() % inputs[1].elements() != 0) {
    reject("{} and {} differ", to_string(inputs[0].shape), to_string(inputs[1].shape));
  }
  return {inputs[0]};
}

Traits Binary::traits() const {
  return {.overwrites = {{0, 0}, {0, 1}},
          .linearity = kind == Kind::add ? Linearity::all_inputs : Linearity::one_input};
}

void Binary::gradient(Backprop& step) const {
  const auto times = [&](int other) {
    return kind == Kind::add ? step.gradient() : emit(*this, {step.gradient(), step.input(other)}, step.scope());
  };
  if (step.wants(1)) {
    const TensorType b = type_of(step.input(1));
    const int64_t repeats = type_of(step.output()).elements() / b.elements();
    // The padding's gradient is zero, so the sum need not know where it starts.
    const Reduce over_repeats({.extent = repeats, .inner = b.elements()}, b);
    step.set(1, repeats == 1 ? times(0) : emit(over_repeats, {times(0), step.piece_info()}, step.scope()));
  }
  if (step.wants(0)) step.set(0, times(1));
}

bool adds_equal_shapes(const Node& node) {
  const auto* binary = dynamic_cast<const Binary*>(node.op.get());
  return binary && binary->kind == Binary::Kind::add && node.inputs[0].shape() == node.inputs[1].shape();
}

Value add(Value a, Value b) { return combine(Binary(Binary::Kind::add), a, b); }

Value multiply(Value a, Value b) { return combine(Binary(Binary::Kind::multiply), a, b); }

}  // namespace snug
