#pragma once

#include <memory>

#include "snug/runtime/ir/op.h"

namespace snug {

/// Runs another op on this rank's shards of the states that it holds whole. The plan is then the same on every rank.
class OnShards final : public Op {
 public:
  /// `shard_elements` has an entry for each input, which is 0 for one that is passed on as it is.
  OnShards(std::shared_ptr<const Op> op, std::vector<int64_t> shard_elements)
      : op_(std::move(op)), shard_elements_(std::move(shard_elements)) {}

  std::string_view name() const override { return op_->name(); }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.writes_state = op_->traits().writes_state}; }
  Bytes workspace(Types inputs, const DeviceProfile& device) const override;
  void run_cpu(const Call& call) const override { op_->run_cpu(narrowed(call)); }
  void run_cuda(const Call& call, cuda::Context& context) const override { op_->run_cuda(narrowed(call), context); }

 private:
  std::vector<TensorType> narrowed(Types inputs) const;
  Call narrowed(Call call) const;

  std::shared_ptr<const Op> op_;
  std::vector<int64_t> shard_elements_;
};

}  // namespace snug
