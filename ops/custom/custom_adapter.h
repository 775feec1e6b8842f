#pragma once

#include "snug/ops/custom.h"
#include "snug/runtime/ir/op.h"

namespace snug {

/// (the user's inputs, piece) -> the user's output
class CustomAdapter final : public Op {
 public:
  CustomAdapter(CustomOp op, DType dtype, Samples samples, bool samples_apart)
      : op_(std::move(op)), dtype_(dtype), samples_(samples), samples_apart_(samples_apart) {}

  std::string_view name() const override { return op_.name; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override;
  void gradient(Backprop& step) const override;
  Bytes workspace(Types inputs, const DeviceProfile& device) const override;
  std::optional<TileRecipe> tile(const Node& node, const AxisPart& part) const override;
  SNUG_KERNELS;

 private:
  void run(const CustomOp::Kernel& kernel, const char* kind, const Call& call, void* stream) const;

  CustomOp op_;
  DType dtype_;
  Samples samples_;
  bool samples_apart_;
};

}  // namespace snug
