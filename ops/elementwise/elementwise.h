#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "snug/ops/elementwise/activation.h"
#include "snug/runtime/ir/backprop.h"
#include "snug/runtime/ir/loop_op.h"

namespace snug {

/// (tensors, [piece]) -> a formula of their elements. They broadcast, and may differ in type and order.
class Elementwise : public LoopOp {
 public:
  struct Form {
    std::string name;
    Scalar value = 0;
    std::optional<DType> dtype;  // by default, the first input's
    Traits traits;
    /// By each tensor. Left empty, they are derived from `value`.
    std::vector<Scalar> slopes;
    /// The result's type, where it does not follow from the inputs.
    std::optional<TensorType> result;
  };

  explicit Elementwise(Form form);

  std::string_view name() const override { return form_.name; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return form_.traits; }
  std::vector<double> numbers() const override { return numbers_of(form_.value); }
  void gradient(Backprop& step) const override;
  std::optional<TileRecipe> tile(const Node& node, const AxisPart& part) const override;
  std::shared_ptr<const Loop> loop(Types inputs) const override;

  const Scalar& formula() const { return form_.value; }

 private:
  Form form_;
  bool reads_piece_;
};

/// The name has the algebraic rewrites find it.
class Relu final : public Elementwise {
 public:
  explicit Relu(Activation activation);

  const Activation activation;
};

/// Activation's two rules as formulas.
Scalar activate(const Activation& activation, const Scalar& x);
Scalar where_it_passes(const Activation& activation, const Scalar& x, const Scalar& gradient);

/// Throws InputError for shapes that do not broadcast.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// Appends a formula of `tensors`, of which it keeps those that the formula reads.
Value emit_formula(Elementwise::Form form, const std::vector<Value>& tensors, const std::string& scope = "");
/// For passes and gradient rules. Unlike the public functions these leave sums over samples alone, and share nothing.
Value emit_cast(Value x, DType dtype, const std::string& scope);
Value emit_add(Value a, Value b, const std::string& scope);

/// Computed whole numbers as the 32-bit integers that `embedding` and `cross_entropy` take.
Value as_integers(Value x);

/// Whether it adds two tensors of its result's type.
bool adds_equal_shapes(const Node& node);
/// What `value` is a cast of, or an empty Value.
Value cast_source(Value value);

}  // namespace snug
