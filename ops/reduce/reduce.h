#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "snug/runtime/ir/backprop.h"
#include "snug/runtime/ir/loop_op.h"

namespace snug {

/// (x, [piece]) -> the sum over some axes, which stay with an extent of 1.
class Sum final : public LoopOp {
 public:
  struct Form {
    std::vector<bool> axes;
    DType dtype = DType::f32;
    bool mean = false;          // over the axes that hold no samples
    bool over_samples = false;  // it reads the PieceInfo, and leaves the padding out
  };

  explicit Sum(Form form) : form(std::move(form)) {}

  std::string_view name() const override { return form.mean ? "mean" : "sum"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override;
  void gradient(Backprop& step) const override;
  std::optional<TileRecipe> tile(const Node& node, const AxisPart& part) const override;
  std::shared_ptr<TileReader> tile_reader(const Node& node, int input, int axis) const override;
  std::shared_ptr<const Loop> loop(Types inputs) const override;

  const Form form;

 private:
  float scale(const Shape& shape) const;
};

/// The FP32 sum of a gradient over the axes along which `shape` was broadcast. The padding's gradient is zero, so it
/// needs no care.
Value sum_to_shape(Value gradient, const Shape& shape, const std::string& scope);

/// Whether it sums over all the rows of a tensor in the standard order, as for a bias's gradient.
bool sums_columns(const Node& node);
Sum column_sums(const TensorType& x);

}  // namespace snug
