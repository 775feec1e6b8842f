#include "snug/ops/elementwise/operands.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "snug/ops/checks.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/reduce/batch_sums.h"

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

// Any other could take a result out of FP16's range.
bool is_moderate(float number) { return number == 0 || (std::abs(number) >= 1 / 256.F && std::abs(number) <= 256); }

void check_shapes(const std::vector<Value>& tensors) {
  Shape result;
  for (const Value tensor : tensors) result = broadcast_shapes(result, tensor.shape());
  for (const Value tensor : tensors) {
    const Shape shape = tensor.shape();
    if (samples_of(tensor) == Samples::leading_axis && (shape.size() != result.size() || shape[0] != result[0])) {
      reject("{} and {} do not line up on the samples' axis", to_string(tensors.front().shape()),
             to_string(tensors.back().shape()));
    }
  }
}

// Leaves a piece's part of a sum only in operands that the function is linear in.
void settle_sums(const std::string& name, Linearity linearity, std::vector<Operand>& operands) {
  const std::vector<Value> tensors = tensors_of(operands);
  if (!any_is(Samples::summed, tensors)) return;
  if (any_is(Samples::leading_axis, tensors)) linearity = Linearity::none;
  if (linearity == Linearity::all_inputs) {
    const Scope root = Graph::of(tensors[0]).root();
    for (Operand& term : operands) term = part_of(term.number ? root.constant({}, {*term.number}) : term.value);
    return;
  }
  const Operand* part = nullptr;
  if (linearity == Linearity::one_input) {
    // Of two factors, it is best to keep the one that cannot be summed ahead of the pieces.
    for (const Operand& factor : std::span(operands).first(name == "divide" ? 1 : 2)) {
      const bool summed = !factor.number && samples_of(factor.value) == Samples::summed;
      if (summed && (!part || !origins_of(part->value).weights)) part = &factor;
    }
  }
  for (Operand& operand : operands) {
    if (!operand.number && &operand != part) operand = whole(operand.value, name);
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

Value emit_elementwise(const ElementwiseOp& op, std::vector<Operand> operands, const Traits& traits) {
  if (op.name.empty() || !op.value) reject("an elementwise op needs a name and a value");
  std::vector<Value> tensors = tensors_of(operands);
  if (tensors.empty()) reject("{}: needs a Value, not only numbers", op.name);
  checked("", op.name, tensors, [&] { check_shapes(tensors); });
  settle_sums(op.name, traits.linearity, operands);

  tensors = tensors_of(operands);
  Elementwise::Form form{.name = op.name, .dtype = op.keeps_half ? common_type(tensors) : DType::f32, .traits = traits};
  form.traits.fits_half |= op.keeps_half;
  std::vector<Scalar> x;
  int tensor = 0;
  for (const Operand& operand : operands) {
    x.push_back(operand.number ? Scalar(*operand.number) : operand_at(tensor++));
    if (operand.number && !op.keeps_half && !is_moderate(*operand.number)) form.traits.fits_half = false;
  }
  checked("", op.name, tensors, [&] {
    form.value = op.value(Scalars(x));
    const std::vector<Scalar> slopes = op.slopes ? op.slopes(Scalars(x), form.value) : std::vector<Scalar>();
    if (op.slopes && slopes.size() != x.size()) reject("it has {} slopes for {} operands", slopes.size(), x.size());
    for (size_t i = 0; i < slopes.size(); ++i) {
      if (!operands[i].number) form.slopes.push_back(slopes[i]);
    }
  });

  keep_samples_slowest(tensors);
  return emit(Elementwise(std::move(form)), tensors);
}

const Scalar& Scalars::operator[](size_t index) const {
  if (index >= size()) reject("it reads operand {}, but was given {} operands", index, size());
  return scalars_[index];
}

Value ElementwiseOp::operator()(const std::vector<Operand>& operands) const {
  return emit_elementwise(*this, operands, {});
}

}  // namespace snug
