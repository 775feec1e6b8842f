#include "snug/ops/elementwise/dropout.h"

#include <algorithm>

#include "snug/ops/checks.h"
#include "snug/ops/ops.h"
#include "snug/ops/reduce/batch_sums.h"

namespace snug {

Scalar DropoutMask::formula() const {
  return where(leaf({.kind = Primitive::draw, .key = key_, .sample_elements = sample_elements_}) < least_draw_, 0,
               scale_);
}

Dropout::Dropout(const DropoutMask& mask)
    : Elementwise({"dropout", operand_at(0) * mask.formula(), {}, {.fits_half = true}}), mask(mask) {}

void Dropout::gradient(Backprop& step) const {
  step.set(0, emit(Dropout(mask), {step.gradient(), step.piece_info()}, step.scope()));
}

int64_t earlier_uses(const Scope& scope, std::string_view op) {
  const std::vector<Node>& nodes = Graph::of(scope).nodes();
  return std::count_if(nodes.begin(), nodes.end(), [&](const Node& node) {
    return node.op->name() == op && (scope.path().empty() || node.scope == scope.path());
  });
}

Value dropout(const Scope& scope, Value x, float rate) {
  checked(scope.path(), "dropout", {x}, [&] { expect_share("rate", rate); });
  if (!scope.training() || rate == 0) return x;
  checked(scope.path(), "dropout", {x}, [&] { expect_float(type_of(x)); });
  x = whole(x, "dropout");
  const bool per_sample = samples_of(x) == Samples::leading_axis;
  const DropoutMask mask{random_key(earlier_uses(scope, "dropout"), scope.path()), rate,
                         per_sample ? type_of(x).elements() / x.shape()[0] : 0};
  return emit(Dropout(mask), {x, Graph::of(x).piece_info()}, scope.path());
}

}  // namespace snug
