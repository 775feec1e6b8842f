#include "snug/ops/checks.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/math.h"
#include "snug/ops/reduce/batch_sums.h"
#include "snug/ops/transformer.h"

namespace snug {

// The fuser makes one kernel of the squares' mean and one of the rest, so no FP32 copy of x is ever stored.
Value rms_norm(const Scope& scope, Value x, const LayerNormOptions& options) {
  checked(scope.path(), "rms_norm", {x}, [&] {
    expect_float(type_of(x));
    axis_within_sample(x, -1);
    expect_epsilon(options.epsilon);
  });
  x = whole(x, "rms_norm");
  const Value weight = scope.parameter("weight", {x.shape().back()}, Init::constant(1));
  const Scalar first = operand_at(0);
  const Value squares = emit_formula({"square", first * first, DType::f32}, {x}, scope.path());
  const Value inverse =
      emit_formula({"rsqrt", rsqrt(first + options.epsilon)}, {mean(squares, {-1}, true)}, scope.path());
  return emit_formula({"rms_norm", first * operand_at(1) * operand_at(2), {}, {.any_float = true}},
                      {x, inverse, weight}, scope.path());
}

}  // namespace snug
