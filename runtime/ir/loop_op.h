#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "snug/runtime/ir/graph.h"
#include "snug/runtime/ir/loop.h"

namespace snug {

namespace cuda {
struct LoopKernel;
}

/// An op that has no kernel but the one that is generated from its `loop`. In a plan it becomes part of a Fused.
class LoopOp : public Op {
 public:
  std::shared_ptr<const Loop> loop(Types inputs) const override = 0;
  Bytes workspace(Types inputs, const DeviceProfile& device) const override;
  void run_cpu(const Call& call) const override;
};

/// One generated kernel.
class Fused final : public LoopOp {
 public:
  Fused(std::string name, Loop loop) : name_(std::move(name)), loop_(std::make_shared<Loop>(std::move(loop))) {}

  std::string_view name() const override { return name_; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override;
  std::shared_ptr<const Loop> loop(Types /*inputs*/) const override { return loop_; }
  Efficiency efficiency(Types inputs, const DeviceProfile& device) const override;
#ifdef SNUG_WITH_CUDA
  std::vector<std::string> cuda_sources(const Call& call, cuda::Context& context) const override;
  void run_cuda(const Call& call, cuda::Context& context) const override;
#endif

 private:
  const cuda::LoopKernel& kernel() const;

  std::string name_;
  std::shared_ptr<const Loop> loop_;
  mutable std::once_flag generated_;
  mutable std::shared_ptr<const cuda::LoopKernel> kernel_;
  mutable std::once_flag checked_;
  mutable std::vector<Overwrite> overwrites_;
};

/// `x` with its axes in that order in memory. It is copied unless it lies so already.
Value in_order(Value x, const AxisOrder& order, const std::string& scope = "");

/// The loop of an op that works out `formulas` of its inputs, which broadcast to `domain`. An output that is smaller
/// gets the sum. A formula that reads the PieceInfo finds it in the last input.
std::shared_ptr<Loop> broadcast_loop(const TensorType& domain, Types inputs, const std::vector<Scalar>& formulas,
                                     Types outputs, float scale = 1);

}  // namespace snug
