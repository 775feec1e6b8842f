#pragma once

#include <deque>
#include <optional>

#include "snug/runtime/exec/step_plan.h"
#include "snug/runtime/ranks/peers.h"

namespace snug {

/// A second queue of a device, which runs collectives in order beside the backend's own.
class Communicator {
 public:
  explicit Communicator(Peers& peers) : peers(peers) {}
  virtual ~Communicator() = default;

  /// Queues one over these bytes, to begin once the backend's work so far is done.
  virtual void start(Collective::Kind kind, std::span<const Tensor> parts) = 0;
  /// Makes the backend's later work wait for all that have been started.
  virtual void finish() = 0;
  /// Once the ranks are lost: returns when no collective will touch memory any more.
  virtual void abandon() = 0;

  Peers& peers;
};

/// () -> parts: one end of a Collective. The executor makes these calls; no graph holds one.
class CollectiveEnd final : public Op {
 public:
  /// A start for each kind in order, and then the one done.
  static std::deque<CollectiveEnd> all(Communicator& communicator);

  CollectiveEnd(Communicator& communicator, std::optional<Collective::Kind> started)
      : communicator_(communicator), started_(started) {}

  std::string_view name() const override;
  std::vector<TensorType> infer(Types /*inputs*/) const override { return {}; }
  void run_cpu(const Call& call) const override;
  void run_cuda(const Call& call, cuda::Context& /*context*/) const override { run_cpu(call); }

 private:
  Communicator& communicator_;
  std::optional<Collective::Kind> started_;
};

}  // namespace snug
