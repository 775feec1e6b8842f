#include "snug/ops/elementwise/operands.h"

#include <algorithm>

#include "snug/ops/checks.h"
#include "snug/ops/elementwise/binary.h"
#include "snug/ops/elementwise/pointwise.h"
#include "snug/ops/ops.h"
#include "snug/ops/reduce/batch_sums.h"
#include "snug/ops/reduce/reduce.h"

namespace snug {
namespace {

std::vector<Value> tensors_of(const std::vector<Operand>& operands) {
  std::vector<Value> tensors;
  for (const Operand& operand : operands) {
    if (!operand.number) tensors.push_back(operand.value);
  }
  return tensors;
}

bool any_is(Samples samples, const std::vector<Value>& tensors) {
  return std::any_of(tensors.begin(), tensors.end(), [&](Value v) { return samples_of(v) == samples; });
}

Shape with_rank(Shape shape, size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

Shape broadcast_shape(const std::vector<Value>& tensors) {
  Shape result;
  for (const Value tensor : tensors) {
    const size_t rank = std::max(result.size(), tensor.shape().size());
    Shape merged = with_rank(result, rank);
    const Shape other = with_rank(tensor.shape(), rank);
    for (size_t axis = 0; axis < rank; ++axis) {
      if (merged[axis] == 1) merged[axis] = other[axis];
      if (other[axis] != 1 && other[axis] != merged[axis]) {
        reject("{} and {} differ", to_string(result), to_string(tensor.shape()));
      }
    }
    result = merged;
  }
  for (const Value tensor : tensors) {
    const Shape shape = tensor.shape();
    if (samples_of(tensor) == Samples::leading_axis && (shape.size() != result.size() || shape[0] != result[0])) {
      reject("{} and {} do not line up on the samples' axis", to_string(tensors.front().shape()),
             to_string(tensors.back().shape()));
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

// Leaves a piece's part of a sum only in operands that the function is linear in.
void settle_sums(Function function, std::vector<Operand>& operands) {
  const std::vector<Value> tensors = tensors_of(operands);
  if (!any_is(Samples::summed, tensors)) return;
  const FunctionInfo& info = info_of(function);
  const Linearity linearity = any_is(Samples::leading_axis, tensors) ? Linearity::none : info.linearity;
  if (linearity == Linearity::all_inputs) {
    const Scope root = Graph::of(tensors[0]).root();
    for (Operand& term : operands) term = part_of(term.number ? root.constant({}, {*term.number}) : term.value);
    return;
  }
  const Operand* part = nullptr;
  if (linearity == Linearity::one_input) {
    // Of two factors, it is best to keep the one that cannot be summed ahead of the pieces.
    for (const Operand& factor : std::span(operands).first(function == Function::divide ? 1 : 2)) {
      const bool summed = !factor.number && samples_of(factor.value) == Samples::summed;
      if (summed && (!part || !origins_of(part->value).weights)) part = &factor;
    }
  }
  for (Operand& operand : operands) {
    if (!operand.number && &operand != part) operand = whole(operand.value, info.name);
  }
}

}  // namespace

DType common_type(const std::vector<Value>& tensors) {
  const auto narrow = std::find_if(tensors.begin(), tensors.end(), [](Value v) { return is_half(v.dtype()); });
  if (narrow == tensors.end()) return DType::f32;
  const DType half = narrow->dtype();
  const bool activation = std::any_of(tensors.begin(), tensors.end(), [&](Value v) {
    return v.dtype() == half && samples_of(v) == Samples::leading_axis;
  });
  const auto joins = [&](Value v) {
    if (is_half(v.dtype())) return v.dtype() == half;
    if (!activation || samples_of(v) != Samples::none) return false;
    const Origins origins = origins_of(v);
    return origins.weights && !origins.batch;
  };
  return std::all_of(tensors.begin(), tensors.end(), joins) ? half : DType::f32;
}

Value apply_function(Function function, std::vector<Operand> operands) {
  const FunctionInfo& info = info_of(function);
  std::vector<Value> tensors = tensors_of(operands);
  if (tensors.empty()) reject("{}: needs a Value, not only numbers", info.name);
  const Shape shape = checked("", info.name, tensors, [&] { return broadcast_shape(tensors); });
  settle_sums(function, operands);
  tensors = tensors_of(operands);

  const bool binary = tensors.size() == 2 && (function == Function::add || function == Function::multiply);
  if (binary && type_of(tensors[0]).elements() < type_of(tensors[1]).elements()) std::swap(operands[0], operands[1]);
  const DType dtype = binary || info.keeps_half ? common_type(tensors) : DType::f32;
  const bool per_sample = any_is(Samples::leading_axis, tensors);
  for (Operand& operand : operands) {
    if (operand.number) continue;
    Value& x = operand.value;
    x = reshape(cast(x, dtype), with_rank(x.shape(), shape.size()));
    const bool may_repeat = !binary || &operand != &operands.front();
    if (!may_repeat || !repeats_in_storage(x.shape(), shape)) x = expand(x, shape, per_sample);
  }
  if (!binary) return emit_pointwise(function, operands);
  return emit(Binary(function == Function::add ? Binary::Kind::add : Binary::Kind::multiply), tensors_of(operands));
}

}  // namespace snug
